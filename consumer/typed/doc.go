// Package typed calls a function of yours for each change, with the row as
// your own struct.
//
//	c := typed.Consumer(
//		typed.On("orders", func(ctx context.Context, c typed.Change[Order]) error {
//			switch c.Op {
//			case event.Truncate:
//				return index.Clear()
//			case event.Delete:
//				return index.Remove(c.Key.ID)
//			default:
//				return index.Put(c.After)
//			}
//		}),
//		typed.On("customers", onCustomer),
//	)
//
// That is enough to keep a copy: see [On] for a row that moves to another key, and
// for a large value that the database did not send again.
//
// A struct may be one for encoding/json, or for pgx, sqlx or sqlc. A column goes to the
// field with its name in a db tag, or else in a json tag, or else to the field of that
// name, whatever its letter case and underscores. A field may be a pointer, a time.Time,
// or any sql.Scanner, such as the types of sql and pgtype. A number that lands in an
// interface is a json.Number, with all its digits.
//
// Delivery is at least once: after an error the whole batch comes again.
package typed
