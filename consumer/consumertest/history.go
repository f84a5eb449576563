package consumertest

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/walrill/walrill/event"
)

type row struct {
	ID   int64   `json:"id"`
	Name *string `json:"name"`
	N    int64   `json:"n"`
}

func (r row) json() []byte {
	b, _ := json.Marshal(r) // numbers and text always marshal
	return b
}

func (r row) key() []byte { return fmt.Appendf(nil, `{"id":%d}`, r.ID) }

// An entry is one place in the log: an event, or a notice with its fields.
type entry struct {
	event.Event
	notice event.NoticeKind
	// What it does to its table: the row that goes, and the one that comes.
	old, new *row
}

// A writer makes a history that a database could have had.
type writer struct {
	Suite
	rand    *rand.Rand
	log     []entry
	rows    map[string]map[int64]row
	schemas map[string]*event.Schema
	lastID  int64
}

func (s Suite) tables() []string {
	if s.KeylessTable == "" {
		return s.Tables
	}
	return append(slices.Clone(s.Tables), s.KeylessTable)
}

func (s Suite) history(r *rand.Rand) []entry {
	w := writer{Suite: s, rand: r, rows: map[string]map[int64]row{}, schemas: map[string]*event.Schema{}}
	for _, table := range s.tables() {
		w.rows[table], w.schemas[table] = map[int64]row{}, newSchema(table, table != s.KeylessTable)
	}
	for _, table := range s.Tables {
		for range 3 {
			w.add(event.Read, table, nil, w.newRow())
		}
	}
	w.commit(0, nil)
	w.notify(event.Connected)
	start := time.Date(2026, 1, 2, 3, 4, 5, 678e6, time.UTC)
	for i := range s.Transactions {
		first := len(w.log)
		for range 1 + r.IntN(7) {
			w.change()
		}
		w.commit(first, &event.Tx{ID: strconv.Itoa(700 + i), Time: start, Commit: uint64(len(w.log)) * 100})
		if r.IntN(8) == 0 {
			w.notify(event.Heartbeat)
		}
	}
	// The identity is not seeded: a shared broker would remember an earlier run's.
	id := fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())
	run, position := uint64(1), event.Position(0)
	for i := range w.log {
		e := &w.log[i]
		position += event.Position(8 * (1 + r.IntN(20)))
		e.Position, e.Source, e.Time = position, "suite", start.Add(time.Duration(i)*time.Millisecond)
		e.History = event.NewHistory(id, fmt.Sprintf("%016x", run), 0)
		if e.TxEnd && r.IntN(15) == 0 {
			run++
		}
	}
	return w.log
}

func newSchema(table string, keyed bool) *event.Schema {
	s := &event.Schema{System: "postgres", Database: "suite", Name: table, Columns: []event.Column{
		{Name: "id", Type: event.Int, Native: "bigint", Precision: 64},
		{Name: "name", Type: event.Text, Native: "text", Nullable: true},
		{Name: "n", Type: event.Int, Native: "bigint", Precision: 64},
	}}
	if namespace, name, ok := strings.Cut(table, "."); ok {
		s.Namespace, s.Name = namespace, name
	}
	if keyed {
		s.Key = []string{"id"}
	}
	return s
}

func (w *writer) newRow() *row {
	w.lastID++
	r := &row{ID: w.lastID, N: int64(len(w.log))}
	names := []string{"plain", "", `it's "quoted" \ and; split`, "two\nlines\tand,a|bar", "naïve 世界 🐋"}
	if i := w.rand.IntN(len(names) + 1); i < len(names) {
		r.Name = &names[i]
	}
	return r
}

func (w *writer) change() {
	tables := w.tables()
	table := tables[w.rand.IntN(len(tables))]
	ids := slices.Sorted(maps.Keys(w.rows[table]))
	dice, next := w.rand.IntN(40), w.newRow()
	if table == w.KeylessTable || len(ids) == 0 || dice < 14 {
		// Some keys come back after a delete.
		if id := 1 + w.rand.Int64N(8); table != w.KeylessTable && !slices.Contains(ids, id) {
			next.ID = id
		}
		w.add(event.Insert, table, nil, next)
		return
	}
	old := w.rows[table][ids[w.rand.IntN(len(ids))]]
	switch {
	case dice < 20:
		w.add(event.Delete, table, &old, nil)
	case dice == 20 && w.Without&Truncates == 0:
		w.add(event.Truncate, table, nil, nil)
	case dice < 25 && w.Without&KeyChanges == 0:
		w.add(event.Update, table, &old, next)
	case dice < 29 && w.Without&UnchangedColumns == 0:
		next.ID, next.Name = old.ID, old.Name
		e := w.add(event.Update, table, &old, next)
		e.Before, e.After, e.Unchanged = nil, fmt.Appendf(nil, `{"id":%d,"n":%d}`, next.ID, next.N), []string{"name"}
	default:
		next.ID = old.ID
		w.add(event.Update, table, &old, next)
	}
}

func (w *writer) add(op event.Op, table string, old, next *row) *entry {
	e := entry{old: old, new: next}
	e.Change = event.Change{Op: op, Table: table, Schema: w.schemas[table], Place: event.Place{Offset: uint64(len(w.log)+1) * 100}}
	if old != nil {
		e.Key, e.Before = old.key(), old.json()
	}
	if next != nil {
		e.Key, e.After = next.key(), next.json()
	}
	if table == w.KeylessTable {
		e.Key = nil
	}
	e.apply(w.rows[table])
	w.log = append(w.log, e)
	return &w.log[len(w.log)-1]
}

func (e *entry) apply(rows map[int64]row) {
	if e.Op == event.Truncate {
		clear(rows)
	}
	if e.old != nil {
		delete(rows, e.old.ID)
	}
	if e.new != nil {
		rows[e.new.ID] = *e.new
	}
}

func (w *writer) commit(first int, tx *event.Tx) {
	for i := first; i < len(w.log); i++ {
		w.log[i].Tx = tx
	}
	w.log[len(w.log)-1].TxEnd = true
}

func (w *writer) notify(kind event.NoticeKind) {
	w.log = append(w.log, entry{notice: kind, Event: event.Event{TxEnd: true}})
}
