// Package given declares what the pages' Go fragments take for granted: the
// reader's own variables, functions and types.
package given

import (
	"context"
	"net/http"
	"testing"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/live"
	"github.com/walrill/walrill/consumer/typed"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/postgres"
	"github.com/walrill/walrill/sources/sourcetest"
)

var (
	ctx                       context.Context
	eng                       *walrill.Engine
	dir, url, secret          string
	debit, credit             walrill.Change
	source                    sources.Source
	sink, sinkWithAnotherName consumer.Consumer
	show                      consumer.Consumer
	serve                     func(context.Context) error
	mux                       *http.ServeMux
)

// docs/destinations/cache.md

type User struct{}

func loadUser(context.Context, int64) (*User, error) { return nil, nil }

// docs/destinations/live-table.md and docs/guides/library.md

type Price struct{ Cents int }

var (
	prices *live.Table[string, Price]
	totals consumer.Consumer
)

// docs/guides/custom-sources.md

type Outbox struct {
	read func(ctx context.Context, after []byte) ([]walrill.Change, []byte, error)
}

var (
	newSource       func(url string) sources.Source
	newCustomSource func(string, func(context.Context, sources.SnapshotQuestion) (sources.SnapshotAnswer, error)) sources.Source
	openTables      func(*testing.T) sourcetest.Database
)

// docs/sources/postgres.md

var config postgres.Config

// docs/guides/writing-a-consumer.md

type Order struct{ ID int64 }

type database interface {
	RowsAsJSON(table string) ([][]byte, error)
}

var (
	index  func([]walrill.Event) error
	search interface {
		Clear() error
		Remove(id int64) error
		Put(*Order) error
	}
	newSearch func() interface {
		consumer.Consumer
		Has(item string) bool
	}
	onCustomer    func(context.Context, typed.Change[User]) error
	emptyDatabase func(*testing.T) database
	mysink        interface {
		New(database) consumer.Consumer
	}
)
