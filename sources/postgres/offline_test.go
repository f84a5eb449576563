package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
	"github.com/walrill/walrill/internal/codec/pgtypes"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/postgres/internal/wire"
)

// This file is the fixture of the tests that need no server. Their sessions have
// no connection, so a query would panic.

// A memoryLog keeps the state, and a line for all else that it is told.
type memoryLog struct {
	sources.Log
	saved sources.State
	lines []string
	quiet bool // it keeps nothing
}

func (l *memoryLog) State() sources.State           { return maps.Clone(l.saved) }
func (l *memoryLog) Begin() sources.Tx              { return memoryTx{log: l} }
func (l *memoryLog) Logger() *slog.Logger           { return slog.New(slog.DiscardHandler) }
func (*memoryLog) Vet(*event.Change) error          { return nil }
func (*memoryLog) Report(sources.Progress)          {}
func (*memoryLog) Requests() <-chan sources.Request { return nil }

func (*memoryLog) ReportSnapshots(iter.Seq[sources.TableSnapshot]) {}
func (*memoryLog) ReportBacklog(sources.Backlog)                   {}

func (*memoryLog) WatchBacklog(time.Duration, func(context.Context) (sources.Backlog, error)) {}

func (l *memoryLog) Notify(_ context.Context, _ event.NoticeKind, text string) error {
	l.lines = append(l.lines, text)
	return nil
}

func (l *memoryLog) HoldBack(table string, cause error) {
	l.lines = append(l.lines, fmt.Sprintf("hold %s: %v", table, cause))
}

func (l *memoryLog) Commit(_ context.Context, b sources.Batch) (event.Position, error) {
	if l.quiet {
		return 0, nil
	}
	for _, c := range b.Changes {
		line := fmt.Sprintf("%s %s%s", c.Op, c.Before, c.After)
		for i, mark := range []event.SnapshotMark{event.SnapshotFirst, event.SnapshotTableFirst, event.SnapshotTableLast, event.SnapshotLast} {
			if c.Snapshot&mark != 0 {
				line += " " + "([])"[i:i+1]
			}
		}
		l.lines = append(l.lines, strings.TrimSpace(line+" "+strings.Join(c.Unchanged, ",")))
	}
	for name, value := range b.Put {
		l.saved[name] = slices.Clone(value)
	}
	for _, name := range b.Delete {
		delete(l.saved, name)
	}
	return 0, nil
}

type memoryTx struct {
	sources.Tx
	log *memoryLog
}

func (tx memoryTx) Add(ctx context.Context, changes ...event.Change) error {
	_, err := tx.log.Commit(ctx, sources.Batch{Changes: changes})
	return err
}

func (tx memoryTx) Commit(ctx context.Context, b sources.Batch) (event.Position, error) {
	return tx.log.Commit(ctx, b)
}

func offlineSession(t testing.TB, c Config) (*session, *memoryLog) {
	t.Helper()
	c.URL = "postgres://app@127.0.0.1/shop"
	settings, err := c.resolve()
	must(t, err)
	log := &memoryLog{saved: sources.State{}}
	s := &session{settings: settings, log: log, slot: "s", owner: "s", publication: "pub", warned: map[string]bool{}, held: map[string]bool{}}
	s.state, err = loadState(log)
	must(t, err)
	s.state.origin.Publication = 1
	return s, log
}

// keyedTable returns a published table with the key id and a column v.
func keyedTable(oid uint32, name string) *table {
	return &table{
		OID: oid, Schema: "public", Bare: name, SQL: name, File: oid, Listed: oid + 1000,
		Identity: "d", Key: []string{"id"}, Indexed: true, Owned: true, Readable: true,
		Columns: []attribute{
			{Num: 1, Name: "id", Type: pgtype.Int4OID, Mod: -1, NotNull: true},
			{Num: 2, Name: "v", Type: pgtype.TextOID, Mod: -1},
		},
	}
}

// partitioned returns the table t with the partitions t1 and t2.
func partitioned() []*table {
	all := []*table{keyedTable(10, "t"), keyedTable(11, "t1"), keyedTable(12, "t2")}
	all[0].Partitioned = true
	for _, part := range all[1:] {
		part.Parent, part.Link, part.Listed = 10, "1", 0
	}
	return all
}

// catalogOf returns what a scan of these tables would, with the source's own publication.
func catalogOf(all ...*table) *catalog {
	cat := &catalog{version: version18, user: "app", publication: publication{OID: 1, Name: "pub", Complete: true, Comment: ownerComment("s")}}
	for _, t := range all {
		t.Names = map[int16]string{}
		for _, a := range t.Columns {
			t.Names[a.Num] = a.Name
		}
	}
	cat.arrange(all)
	return cat
}

// offlineLayout describes a table whose first column is its key.
func offlineLayout(t testing.TB, attributes []attribute) *layout {
	t.Helper()
	query := func(_ context.Context, _ string, args ...string) ([][][]byte, error) {
		row, err := json.Marshal(map[string]string{"native": map[string]string{"23": "integer", "25": "text"}[args[0]]})
		return [][][]byte{{row}}, err
	}
	l := &layout{table: "public.t", schema: &event.Schema{Name: "t", Key: []string{attributes[0].Name}}, key: []int{0}}
	for i, a := range attributes {
		typ, err := new(pgtypes.Catalog).Lookup(t.Context(), query, a.Type, a.Mod)
		must(t, err)
		l.columns = append(l.columns, column{attribute: a, typ: typ, label: append(jsonx.AppendString(nil, a.Name), ':')})
		l.all = append(l.all, i)
	}
	return l.with(l.columns)
}

// rowOf reads values between commas, with ~ for NULL and ? for unchanged.
func rowOf(values string) wire.Row {
	return collect(strings.Fields(strings.ReplaceAll(values, ",", " ")), func(v string) wire.Value {
		switch v {
		case "~":
			return wire.Value{Kind: wire.Null}
		case "?":
			return wire.Value{Kind: wire.Unchanged}
		}
		return wire.Value{Kind: wire.Text, Text: []byte(v)}
	})
}

func keyOf(values ...string) key { return collect(values, func(v string) []byte { return []byte(v) }) }

func wantLines(t testing.TB, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got\n\t%s\nwant\n\t%s", strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
}

// wantPart checks that got holds want, or is empty if want is.
func wantPart(t testing.TB, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("got %q, want %q", got, want)
	}
}
