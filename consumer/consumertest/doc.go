// Package consumertest tests consumers, with no engine and no database.
//
// A [Feed] delivers changes that you make with a [Table]:
//
//	orders := consumertest.Table{Name: "public.orders", Key: []string{"id"}}
//	feed := consumertest.NewFeed(t, c)
//	err := feed.Commit(orders.Insert(`{"id":7,"total":12.50}`), orders.Delete(`{"id":3}`))
//
// # The contract suite
//
// [Run] is for destinations, Walrill's own and yours. It plays the engine.
// It delivers a seeded history of transactions, moves the
// batch boundaries, overwrites every buffer after the call, cancels calls,
// kills the consumer, hands over to another and back, and cuts the target off.
// Whatever happens, the target must end up complete, in order and, where that
// is promised, without duplicates.
//
//	func TestContract(t *testing.T) {
//		consumertest.Run(t, consumertest.Suite{
//			ExactlyOnce: true,
//			Open: func(t *testing.T) consumertest.Target {
//				db := emptyDatabase(t)
//				return consumertest.Target{
//					New:  func() consumer.Consumer { return mysink.New(db) },
//					Rows: func(table string) ([][]byte, error) { return db.RowsAsJSON(table) },
//				}
//			},
//		})
//	}
//
// Every table has the columns id (a 64-bit integer, the key), name (text that
// may be NULL) and n (a 64-bit integer), and every change carries its Schema.
package consumertest
