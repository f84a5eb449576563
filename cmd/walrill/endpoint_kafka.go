package main

import (
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/kafkasink"
)

func init() {
	destinationKinds = append(destinationKinds, destinationKind{
		schemes:  []string{"kafka"},
		example:  "kafka://host:9092?prefix=NAME",
		identity: []string{"prefix"},
		open: func(t target) (consumer.Consumer, error) {
			config := kafkasink.Config{URL: t.URL, Name: t.Name}
			return kafkasink.New(config), config.Validate()
		},
	})
}
