package postgres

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
		Open:    openContract,
		NewSource: func(url string, custom sourcekit.CustomSnapshot) sources.Source {
			return New(Config{URL: url, CustomSnapshot: custom})
		},
		Where: func(id int64) string { return fmt.Sprint("id = ", id) },
	}.Run(t)
}
