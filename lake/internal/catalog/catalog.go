// Package catalog finds Iceberg tables by name, and swaps their metadata atomically.
// It has two kinds: a SQLite file, and a REST service.
package catalog

import (
	"context"

	"github.com/apache/iceberg-go"
	icecatalog "github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/table"
)

var (
	// ErrNoTable means that no table has the name.
	ErrNoTable = icecatalog.ErrNoSuchTable
	// ErrTaken means that a table has the name already.
	ErrTaken = icecatalog.ErrTableAlreadyExists
	// ErrConflict means that a table is not as a commit requires.
	ErrConflict = table.ErrCommitFailed
)

// A Name is that of a table.
type Name struct {
	Namespace string `json:"namespace"`
	Table     string `json:"table"`
}

func (n Name) String() string { return n.Namespace + "." + n.Table }

// A Catalog is safe for concurrent use. A change that fails may have happened, or
// may yet. An error that only an operator can cure is marked permanent.
type Catalog interface {
	Load(ctx context.Context, name Name) (table.Metadata, error)
	// Create makes an unpartitioned table, and its namespace if need be. It
	// numbers the fields from 1, in order.
	Create(ctx context.Context, name Name, schema *iceberg.Schema, properties iceberg.Properties) (table.Metadata, error)
	// Commit applies all updates if all requirements hold. It is durable on return.
	Commit(ctx context.Context, name Name, requirements []table.Requirement, updates []table.Update) (table.Metadata, error)
	// Rename returns errors.ErrUnsupported if the catalog cannot.
	Rename(ctx context.Context, from, to Name) error
	Close() error
}
