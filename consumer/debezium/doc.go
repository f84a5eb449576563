// Package debezium writes events as Debezium's JSON, so that programs which
// read Debezium's topics can read Walrill's.
//
// An [Encoder] turns an event into the messages that Debezium would send: none
// for a truncate, two for a delete, three for a key change. It is also a
// [consumer.Format] that puts each value on a line:
//
//	consumer.NewWriter(os.Stdout, debezium.New(debezium.Config{Prefix: "shop"}))
//
// For Kafka and NATS, give the [Config] to the sink. The package does no I/O.
package debezium
