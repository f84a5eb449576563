package icetable

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"github.com/walrill/walrill/lake/internal/catalog"
	"github.com/walrill/walrill/lake/internal/store"
)

// The branches that are written. Readers see Main.
const Main, Stage = table.MainBranch, "walrill_reload"

// The table's properties that a commit sets.
const (
	commitsProperty = "walrill.commits" // how many there have been
	headProperty    = "walrill.head"    // the last snapshot for Main: its id, and its sequence number
)

// ErrUnreadable means that another writer has added a file of a kind that this package cannot read.
var ErrUnreadable = errors.New("another writer has added")

// A Lake is where tables are.
type Lake struct {
	Catalog catalog.Catalog
	Files   *store.Store
	Scratch string // a local directory, for files that are being written
}

// A Table is for one goroutine at a time. After an error it must be loaded again.
type Table struct {
	Name     catalog.Name
	Metadata table.Metadata

	lake      *Lake
	manifests map[string][]iceberg.ManifestEntry // the live entries of those last used, by location
	swept     int                                // the number of commits at the last sweep
}

// Load returns a table, or catalog.ErrNoTable.
func (l *Lake) Load(ctx context.Context, name catalog.Name) (*Table, error) {
	t := &Table{Name: name, lake: l}
	if _, err := t.Refresh(ctx); err != nil {
		return nil, err
	}
	return t, nil
}

// Create makes a table of a format version, 2 or 3.
func (l *Lake) Create(ctx context.Context, name catalog.Name, schema *iceberg.Schema, version int, properties iceberg.Properties) (*Table, error) {
	properties[table.PropertyFormatVersion] = strconv.Itoa(version)
	properties[table.MetadataDeleteAfterCommitEnabledKey] = "true"
	properties[table.MetadataPreviousVersionsMaxKey] = "10"
	metadata, err := l.Catalog.Create(ctx, name, schema, properties)
	if err != nil {
		return nil, fmt.Errorf("creating %s: %w", name, err)
	}
	return &Table{Name: name, Metadata: metadata, lake: l}, nil
}

// Refresh loads the metadata again, and reports whether a branch has moved. No
// file that was written before may be committed after.
func (t *Table) Refresh(ctx context.Context) (moved bool, err error) {
	metadata, err := t.lake.Catalog.Load(ctx, t.Name)
	if err != nil {
		return false, fmt.Errorf("loading %s: %w", t.Name, err)
	}
	was := t.Metadata
	if was != nil && was.TableUUID() != metadata.TableUUID() {
		return false, fmt.Errorf("%s is another table now", t.Name)
	}
	t.Metadata = metadata
	return was == nil || headOf(was, Main) != headOf(metadata, Main) || headOf(was, Stage) != headOf(metadata, Stage), nil
}

const noSnapshot = -1

func headOf(metadata table.Metadata, branch string) int64 {
	if s := metadata.SnapshotByName(branch); s != nil {
		return s.SnapshotID
	}
	return noSnapshot
}

// ID returns the table's UUID.
func (t *Table) ID() string { return t.Metadata.TableUUID().String() }

// Has reports whether a branch has a snapshot.
func (t *Table) Has(branch string) bool { return headOf(t.Metadata, branch) != noSnapshot }

// Property returns "" for one that is not set.
func (t *Table) Property(name string) string { return t.Metadata.Properties()[name] }

func (t *Table) commits() int { return t.Metadata.Properties().GetInt(commitsProperty, 0) }

// RolledBack reports whether Main has lost the last snapshot that was committed to
// it here. A rollback moves the branch, and leaves the properties.
func (t *Table) RolledBack() bool {
	var id, sequence int64
	if _, err := fmt.Sscan(t.Property(headProperty), &id, &sequence); err != nil {
		return false
	}
	for s := t.Metadata.CurrentSnapshot(); s != nil; {
		switch {
		case s.SnapshotID == id:
			return false
		case s.SequenceNumber <= sequence || s.ParentSnapshotID == nil:
			return true
		}
		if s = t.Metadata.SnapshotByID(*s.ParentSnapshotID); s == nil {
			return false // it has expired, and all that is left is later than ours
		}
	}
	return true
}

// SeemsEmpty reports whether the writer of Main's snapshot has counted no rows in its files.
func (t *Table) SeemsEmpty() bool {
	s := t.Metadata.CurrentSnapshot()
	return s != nil && s.Summary != nil && s.Summary.Properties["total-records"] == "0"
}

// The folders of a table's location.
const dataFolder, metadataFolder = "data", "metadata"

// filePrefix starts the location of each file that is written here. Tables may share a location.
func (t *Table) filePrefix(folder string) string {
	return fmt.Sprintf("%s/%s/walrill-%s-", strings.TrimSuffix(t.Metadata.Location(), "/"), folder, t.ID())
}

// newLocation names a file for the next commit.
func (t *Table) newLocation(folder, suffix string) string {
	random := uuid.New()
	return fmt.Sprintf("%s%d-%x%s", t.filePrefix(folder), t.commits()+1, random[:8], suffix)
}

// scratchFile has no name, so no crash leaves it behind.
func (l *Lake) scratchFile() (*os.File, error) {
	if err := os.MkdirAll(l.Scratch, 0o700); err != nil {
		return nil, err
	}
	f, err := os.CreateTemp(l.Scratch, "scratch")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
