package mysql_test

import (
	"fmt"
	"testing"

	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/mysql"
	"github.com/walrill/walrill/sources/sourcetest"
)

func TestSnapshotRule(t *testing.T) {
	sourcetest.Snapshots{
		Reports: true,
		Open:    contractSuite(testenv.MySQL.URL(t)).Open,
		NewSource: func(url string, custom sourcekit.CustomSnapshot) sources.Source {
			return mysql.New(mysql.Config{URL: url, CustomSnapshot: custom})
		},
		Where: func(id int64) string { return fmt.Sprint("id = ", id) },
	}.Run(t)
}
