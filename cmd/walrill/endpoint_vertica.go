package main

import (
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/verticasink"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/vertica"
)

func init() {
	const example = "vertica://user:password@host:5433/db"
	sourceKinds = append(sourceKinds, sourceKind{
		schemes: []string{"vertica"},
		example: example,
		open: func(url string) (sources.Source, error) {
			config := vertica.Config{URL: url}
			return vertica.New(config), config.Validate()
		},
	})
	destinationKinds = append(destinationKinds, destinationKind{
		schemes:  []string{"vertica"},
		example:  example,
		identity: []string{"schema"},
		open: func(t target) (consumer.Consumer, error) {
			config := verticasink.Config{URL: t.URL, Name: t.Name}
			return verticasink.New(config), config.Validate()
		},
	})
}
