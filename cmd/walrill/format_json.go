package main

import (
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/internal/params"
)

func init() {
	formatKinds = append(formatKinds, formatKind{
		name: "json",
		open: func(*params.Query) (consumer.Format, error) { return consumer.JSON{}, nil },
	})
}
