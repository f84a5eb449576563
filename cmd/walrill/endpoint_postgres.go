package main

import (
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/postgres"
)

func init() {
	sourceKinds = append(sourceKinds, sourceKind{
		schemes: []string{"postgres", "postgresql"},
		example: "postgres://user:password@host:5432/db",
		open: func(url string) (sources.Source, error) {
			config := postgres.Config{URL: url}
			return postgres.New(config), config.Validate()
		},
	})
}
