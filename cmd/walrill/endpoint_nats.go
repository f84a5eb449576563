package main

import (
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/natssink"
)

func init() {
	destinationKinds = append(destinationKinds, destinationKind{
		schemes:  []string{"nats"},
		example:  "nats://host:4222?prefix=NAME",
		identity: []string{"prefix", "stream"},
		open: func(t target) (consumer.Consumer, error) {
			config := natssink.Config{URL: t.URL, Name: t.Name}
			return natssink.New(config), config.Validate()
		},
	})
}
