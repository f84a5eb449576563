package main

import (
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/filesink"
)

func init() {
	destinationKinds = append(destinationKinds, destinationKind{
		schemes: []string{"file"},
		example: "file:PATH",
		open: func(t target) (consumer.Consumer, error) {
			format, err := lineFormat(t.URL)
			if err != nil {
				return nil, err
			}
			config := filesink.Config{Path: filePath(t.URL), Format: format}
			return filesink.New(config), config.Validate()
		},
	})
}
