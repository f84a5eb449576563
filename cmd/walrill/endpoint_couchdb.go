package main

import (
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/couchsink"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/couchdb"
)

func init() {
	schemes := []string{"couchdb", "couchdbs"}
	const example = "couchdb://user:password@host:5984/db (couchdbs:// for TLS)"
	sourceKinds = append(sourceKinds, sourceKind{
		schemes: schemes,
		example: example,
		open: func(url string) (sources.Source, error) {
			config := couchdb.Config{URL: url}
			return couchdb.New(config), config.Validate()
		},
	})
	destinationKinds = append(destinationKinds, destinationKind{
		schemes:  schemes,
		example:  example,
		identity: []string{"path_prefix"},
		open: func(t target) (consumer.Consumer, error) {
			config := couchsink.Config{URL: t.URL, Name: t.Name}
			return couchsink.New(config), config.Validate()
		},
	})
}
