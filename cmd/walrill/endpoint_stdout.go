package main

import "github.com/walrill/walrill/consumer"

func init() {
	destinationKinds = append(destinationKinds, destinationKind{
		schemes: []string{stdoutScheme},
		example: "- (standard output)",
		open: func(t target) (consumer.Consumer, error) {
			format, err := lineFormat(t.URL)
			return consumer.NewWriter(t.Stdout, format), err
		},
	})
}
