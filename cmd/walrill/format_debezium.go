package main

import (
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/debezium"
	"github.com/walrill/walrill/internal/message"
	"github.com/walrill/walrill/internal/params"
)

func init() {
	formatKinds = append(formatKinds, formatKind{
		name: message.Debezium,
		open: func(q *params.Query) (consumer.Format, error) {
			var config debezium.Config
			q.String("prefix", &config.Prefix)
			err := message.ReadDebezium(q, &config)
			return debezium.New(config), err
		},
	})
}
