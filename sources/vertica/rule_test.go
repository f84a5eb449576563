package vertica

import (
	"fmt"
	"testing"

	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/internal/testing/verticatest"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/sourcetest"
)

func TestSnapshotRule(t *testing.T) {
	server := verticatest.Any(t)
	sourcetest.Snapshots{
		Reports: true,
		Open:    func(t *testing.T) sourcetest.Database { return openContract(t, server) },
		NewSource: func(url string, custom sourcekit.CustomSnapshot) sources.Source {
			return New(Config{URL: url, CustomSnapshot: custom})
		},
		Where: func(id int64) string { return fmt.Sprint("id = ", id) },
	}.Run(t)
}
