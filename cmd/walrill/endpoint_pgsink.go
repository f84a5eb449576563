package main

import (
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/pgsink"
)

func init() {
	destinationKinds = append(destinationKinds, destinationKind{
		schemes:  []string{"postgres", "postgresql"},
		example:  "postgres://user:password@host:5432/db",
		identity: []string{"schema", "host", "port", "dbname", "service"},
		open: func(t target) (consumer.Consumer, error) {
			config := pgsink.Config{URL: t.URL, Name: t.Name, Logger: t.Logger}
			return pgsink.New(config), config.Validate()
		},
	})
}
