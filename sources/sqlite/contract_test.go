package sqlite

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ncruces/go-sqlite3"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/conn/sqlitedb"
	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/sourcetest"
)

func newSource(url string) sources.Source { return New(Config{URL: url}) }

func TestMain(m *testing.M) {
	sourcetest.Child(newSource)
	os.Exit(m.Run())
}

func TestContract(t *testing.T) {
	for _, kill := range []bool{false, true} {
		sourcetest.Suite{
			Open: openContract, NewSource: newSource, Transactions: true, KeyChanges: true, Kill: kill, Histories: testenv.Rounds(2, 200),
			Requests: []sources.Request{{}, {Incremental: true}, {Action: sources.ActionStop}},
		}.Run(t)
	}
}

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

type contractFile struct {
	db   sqlitedb.Conn
	path string
}

func openContract(t *testing.T) sourcetest.Database {
	f := contractFile{path: filepath.Join(t.TempDir(), "app.db")}
	f.db = openFile(t, f.path)
	if err := f.db.Exec("CREATE TABLE a (id INTEGER PRIMARY KEY, v TEXT); CREATE TABLE b (id INT PRIMARY KEY, v TEXT UNIQUE) WITHOUT ROWID"); err != nil {
		t.Fatal(err)
	}
	return f
}

func (contractFile) Tables() []string    { return []string{"a", "b"} }
func (contractFile) Addr() string        { return "" }
func (f contractFile) URL(string) string { return "sqlite:" + f.path + "?chunk_rows=4" }

func (f contractFile) Apply(_ context.Context, writes []sourcetest.Write) error {
	return f.db.Within("BEGIN IMMEDIATE", func() error {
		return f.db.Exec(join(writes, ";", func(_ int, w sourcetest.Write) string {
			return map[event.Op]string{
				event.Insert: fmt.Sprintf("INSERT INTO %s VALUES (%d, '%s')", w.Table, w.ID, w.Value),
				event.Update: fmt.Sprintf("UPDATE %s SET id = %d, v = '%s' WHERE id = %d", w.Table, w.NewID, w.Value, w.ID),
				event.Delete: fmt.Sprintf("DELETE FROM %s WHERE id = %d", w.Table, w.ID),
			}[w.Op]
		}))
	})
}

func (f contractFile) Dump(_ context.Context, table string) (map[int64]string, error) {
	rows := map[int64]string{}
	return rows, f.db.Query("SELECT id, v FROM "+table, func(row *sqlite3.Stmt) error {
		rows[row.ColumnInt64(0)] = row.ColumnText(1)
		return nil
	})
}
