// Walrill captures a database's changes into a local log and delivers them
// to any number of destinations. Run "walrill help" for its commands.
//
// This is the root module's command with the Iceberg destination added, and the
// one that the release archives hold.
package main

import (
	"os"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/internal/cli"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/lake/icebergsink"
)

func main() { os.Exit(cli.Main(iceberg())) }

func iceberg() endpoint.DestinationKind {
	return endpoint.DestinationKind{
		Schemes:  []string{"iceberg", "iceberg+https", "iceberg+http"},
		Example:  "iceberg:DIR (or iceberg+https://host/path for a REST catalog)",
		Identity: []string{"warehouse", "namespace"},
		Whole:    true,
		Open: func(t endpoint.Target) (consumer.Consumer, error) {
			config := icebergsink.Config{URL: t.URL, Name: t.Name, Logger: t.Logger}
			return icebergsink.New(config), config.Validate()
		},
	}
}
