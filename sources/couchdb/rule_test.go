package couchdb

import (
	"fmt"
	"testing"

	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/sourcetest"
)

func TestSnapshotRule(t *testing.T) {
	sourcetest.Snapshots{
		Reports: true,
		Open:    openTables(false),
		NewSource: func(url string, custom sourcekit.CustomSnapshot) sources.Source {
			return New(Config{URL: url, CustomSnapshot: custom})
		},
		Where:     func(id int64) string { return fmt.Sprintf(`{"_id":"%d"}`, id) },
		KeyColumn: "_id",
	}.Run(t)
}
