package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/ncruces/go-sqlite3"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/conn/sqlitedb"
	"github.com/walrill/walrill/lake/internal/store"
)

// File is the name of a directory's catalog.
const File = "catalog.db"

// The tables are those of Iceberg's JDBC catalog, which pyiceberg's SQL catalog shares.
// Both are told the catalog's name, which is "walrill".
const (
	createTables = `
		CREATE TABLE IF NOT EXISTS iceberg_tables (
			catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
			metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
			PRIMARY KEY (catalog_name, table_namespace, table_name));
		CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
			catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
			property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000) NOT NULL,
			PRIMARY KEY (catalog_name, namespace, property_key))`
	whereNamed = ` WHERE catalog_name = 'walrill' AND table_namespace = ?1 AND table_name = ?2`

	// metadataSuffix tells our metadata files from those of other writers.
	metadataSuffix = ".walrill.metadata.json"
)

type sqlite struct {
	dir   string
	files *store.Store

	mu sync.Mutex
	db *sqlitedb.Conn // nil until the file exists
}

// SQLite returns the catalog of dir, an absolute path, whose files are in files.
// The first Create makes the directory and the catalog's file.
func SQLite(dir string, files *store.Store) Catalog { return &sqlite{dir: dir, files: files} }

// connect needs c.mu.
func (c *sqlite) connect(ctx context.Context, create bool) error {
	if c.db != nil {
		return c.db.CheckFile()
	}
	file := filepath.Join(c.dir, File)
	if _, err := os.Stat(file); !create && errors.Is(err, fs.ErrNotExist) {
		return ErrNoTable
	}
	if err := vfs.MkdirAll(vfs.OS{}, c.dir); err != nil {
		return err
	}
	db, err := sqlitedb.Open(ctx, file, sqlite3.OPEN_READWRITE|sqlite3.OPEN_CREATE)
	if err != nil {
		return err
	}
	// A commit is the removal of the journal, which only this setting syncs.
	if err = db.Exec("PRAGMA synchronous = EXTRA"); err == nil && create {
		err = db.Within("BEGIN IMMEDIATE", func() error { return db.Exec(createTables) })
	} else if err == nil {
		var made bool
		if made, err = db.HasTable("iceberg_tables"); err == nil && !made { // a crash has cut that short
			err = ErrNoTable
		}
	}
	if err != nil {
		return errors.Join(sqlitedb.Explain(file, err), db.Close())
	}
	// A writer that was killed may have removed its journal, and not synced that. Then a
	// power cut would undo a commit that this connection has reported.
	_ = vfs.OS{}.SyncDir(c.dir) // a read-only mount may refuse
	c.db = &db
	return nil
}

// run executes a statement about a table, and returns the first value that it yields.
func (c *sqlite) run(ctx context.Context, sql string, name Name, more ...string) (value string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.connect(ctx, strings.HasPrefix(sql, "INSERT")); err != nil {
		return "", err
	}
	c.db.SetInterrupt(ctx)
	statement, err := c.db.Prepare(sql)
	if err == nil {
		defer statement.Close()
		for i, arg := range append([]string{name.Namespace, name.Table}, more...) {
			err = errors.Join(err, statement.BindText(i+1, arg))
		}
	}
	if err == nil {
		err = sqlitedb.Rows(statement, func(row *sqlite3.Stmt) error {
			value = row.ColumnText(0)
			return nil
		})
	}
	if errors.Is(err, sqlite3.CONSTRAINT_PRIMARYKEY) {
		return "", ErrTaken
	}
	return value, sqlitedb.Explain(filepath.Join(c.dir, File), err)
}

func (c *sqlite) load(ctx context.Context, name Name) (table.Metadata, string, error) {
	location, err := c.run(ctx, `SELECT metadata_location FROM iceberg_tables`+whereNamed, name)
	if err != nil {
		return nil, "", err
	} else if location == "" {
		return nil, "", ErrNoTable
	}
	text, err := c.files.Get(ctx, location)
	if err != nil {
		return nil, "", err
	}
	metadata, err := table.ParseMetadataBytes(text)
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", location, err)
	}
	return metadata, location, nil
}

func (c *sqlite) Load(ctx context.Context, name Name) (table.Metadata, error) {
	metadata, _, err := c.load(ctx, name)
	return metadata, err
}

func (c *sqlite) Create(ctx context.Context, name Name, schema *iceberg.Schema, properties iceberg.Properties) (table.Metadata, error) {
	id, folder := uuid.New(), "file://"+path.Join(c.dir, folderName(name.Namespace), folderName(name.Table))
	for _, err := range c.files.List(ctx, folder+"/") {
		if err != nil {
			return nil, err
		}
		folder += "-" + id.String()[:8] // a table that was renamed or dropped has it
		break
	}
	metadata, err := table.NewMetadataWithUUID(schema, iceberg.UnpartitionedSpec, table.UnsortedSortOrder, folder, properties, id)
	if err != nil {
		return nil, err
	}
	location, err := c.write(ctx, metadata, 0)
	if err == nil {
		_, err = c.run(ctx, `INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location) VALUES ('walrill', ?1, ?2, ?3)`, name, location)
	}
	return metadata, err
}

var unsafeInFolder = regexp.MustCompile(`[^\w-]`)

func folderName(name string) string {
	name = unsafeInFolder.ReplaceAllString(name, "_")
	return name[:min(len(name), 100)]
}

func (c *sqlite) write(ctx context.Context, metadata table.Metadata, version int) (location string, err error) {
	text, err := json.Marshal(metadata)
	if err != nil {
		return "", err
	}
	location = fmt.Sprintf("%s/metadata/%05d-%s%s", metadata.Location(), version, uuid.New(), metadataSuffix)
	return location, c.files.PutBytes(ctx, location, text)
}

// versionOf returns the number that starts the name of a metadata file.
func versionOf(location string) (version int, ok bool) {
	digits, _, _ := strings.Cut(path.Base(location), "-")
	version, err := strconv.Atoi(digits)
	return version, err == nil
}

func (c *sqlite) Commit(ctx context.Context, name Name, requirements []table.Requirement, updates []table.Update) (table.Metadata, error) {
	base, from, err := c.load(ctx, name)
	if err != nil {
		return nil, err
	}
	for _, r := range requirements {
		if err := r.Validate(base); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrConflict, err)
		}
	}
	metadata, err := table.UpdateTableMetadata(base, updates, from)
	if err != nil {
		return nil, err
	}
	version, _ := versionOf(from)
	to, err := c.write(ctx, metadata, version+1)
	if err != nil {
		return nil, err
	}
	swapped, err := c.run(ctx, `UPDATE iceberg_tables SET metadata_location = ?4, previous_metadata_location = ?3`+whereNamed+` AND metadata_location = ?3 RETURNING 1`, name, from, to)
	if err != nil {
		return nil, err
	} else if swapped == "" {
		return nil, ErrConflict
	}
	c.prune(ctx, metadata, version+1)
	return metadata, nil
}

// prune deletes our earlier metadata files that the table's log does not list, and so
// also those of commits that failed. What it misses goes the next time.
func (c *sqlite) prune(ctx context.Context, metadata table.Metadata, current int) {
	listed := map[string]bool{}
	for entry := range metadata.PreviousFiles() {
		listed[path.Base(entry.MetadataFile)] = true
	}
	for location, err := range c.files.List(ctx, metadata.Location()+"/metadata/") {
		if err != nil || path.Base(location)[0] > '9' {
			return
		}
		if version, ok := versionOf(location); ok && version < current && strings.HasSuffix(location, metadataSuffix) && !listed[path.Base(location)] {
			_ = c.files.Delete(ctx, location)
		}
	}
}

func (c *sqlite) Rename(ctx context.Context, from, to Name) error {
	renamed, err := c.run(ctx, `UPDATE iceberg_tables SET table_namespace = ?3, table_name = ?4`+whereNamed+` RETURNING 1`, from, to.Namespace, to.Table)
	if err == nil && renamed == "" {
		return ErrNoTable
	}
	return err
}

func (c *sqlite) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	db := c.db
	if c.db = nil; db == nil {
		return nil
	}
	return db.Close()
}
