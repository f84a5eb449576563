// Package debezium is a format that writes events as Debezium's JSON, so that
// programs which read Debezium's topics can read Walrill's.
//
// Kafka and NATS get the messages that Debezium would send, with their keys and
// headers: none for a truncate, two for a delete, three for a key change. Any
// other destination gets each value as a line, and no tombstones.
package debezium
