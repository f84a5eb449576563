package capture

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/engine/refill"
	"github.com/walrill/walrill/sources"
)

// tableKey, followed by a table's ID, is the engine's key in a source's state for
// what the source's DDL events last said of that table.
const tableKey = "\x00table "

// A table is the value of such a key.
type table struct {
	Name   string        `json:"name"`
	Schema *event.Schema `json:"schema"`
}

// noteTable has the transaction commit what a DDL event says of its table.
func (t *tx) noteTable(c *event.Change) {
	if c.For != "" || c.Schema.ID == "" {
		return
	}
	if t.own == nil {
		t.own = sources.State{}
	}
	var value []byte
	if !c.DDL.Has(event.TableDropped) {
		value, _ = json.Marshal(table{c.Table, c.Schema}) // plain data, which cannot fail
	}
	t.own[tableKey+c.Schema.ID] = value
}

// withOwn returns b with the engine's own keys.
func (t *tx) withOwn(b sources.Batch) sources.Batch {
	if t.own == nil {
		return b
	}
	b.Delete = slices.Clip(b.Delete)
	for key, value := range t.own {
		if value == nil {
			b.Delete = append(b.Delete, key)
			delete(t.own, key)
		}
	}
	maps.Copy(t.own, b.Put)
	b.Put = t.own
	return b
}

// tableName returns the present name of the table with an ID, or else otherwise.
func (r *runner) tableName(id, otherwise string) string {
	t := table{Name: otherwise}
	_ = json.Unmarshal(r.hub.states.get(r.name, tableKey+id), &t) // nothing is there for a table that is gone
	return t.Name
}

// tables returns all that a source has announced and not dropped, by name.
func (h *Hub) tables(source string) (all []table) {
	for key, value := range h.states.of(source) {
		var t table
		if strings.HasPrefix(key, tableKey) && json.Unmarshal(value, &t) == nil {
			all = append(all, t)
		}
	}
	slices.SortFunc(all, func(a, b table) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// withdraw carries out an order of that kind. It reports false if the source may
// not have announced its tables yet.
func (s *session) withdraw(ctx context.Context, o refill.Order) (bool, error) {
	connected, tables := s.connected.Load(), s.hub.tables(s.name)
	if !connected && len(tables) == 0 {
		return false, nil
	}
	var b sources.Batch
	for _, t := range tables {
		c := event.Change{
			Op: event.DDL, Table: t.Name, Schema: t.Schema, For: o.Consumer,
			DDL: &event.SchemaChange{Steps: []event.Step{{Kind: event.TableDropped}}},
		}
		if e := (event.Event{Change: c, Source: s.name}); o.Withdrawal.Was.Passes(e) && !o.Withdrawal.Now.Passes(e) {
			b.Changes = append(b.Changes, c)
		}
	}
	end, err := s.Commit(ctx, b)
	if err == nil {
		err = s.WaitDurable(ctx, end)
	}
	if err == nil {
		err = s.hub.dir.RemoveRequest(s.name, o.ID)
	}
	return err == nil, err
}
