package couchsink

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/couch"
	"github.com/walrill/walrill/sources"
)

// Mirror returns a scanner that reads the copies of a source's tables back,
// under the source's names. It lists only those whose database exists, and
// changes nothing. It uses the sink's connections, which Close ends.
func (s *Sink) Mirror(_ string, tables []sources.Table) (sources.Scanner, error) {
	return &mirror{s, tables}, s.invalid
}

type mirror struct {
	sink   *Sink
	tables []sources.Table
}

// locate returns the route that all of a table's documents share.
func (m *mirror) locate(t sources.Table) (route, error) {
	return m.sink.route(&event.Event{Change: event.Change{Op: event.Truncate, Table: t.Name, Schema: t.Schema}})
}

func (m *mirror) Tables(ctx context.Context) (found []sources.Table, err error) {
	err = m.sink.do(func() error {
		for _, t := range m.tables {
			r, err := m.locate(t)
			if err == nil {
				_, err = m.sink.client.Info(ctx, r.db)
			}
			if err == nil {
				found = append(found, sources.Table{Name: t.Name, Schema: &event.Schema{System: "couchdb", Open: true}})
			} else if couch.Status(err) != http.StatusNotFound {
				return inDatabase(r.db, err)
			}
		}
		return nil
	})
	return found, err
}

func (m *mirror) Scan(ctx context.Context, table string, row func(*event.Change) error) error {
	for _, t := range m.tables {
		if t.Name == table {
			return m.sink.do(func() error { return m.scan(ctx, t, row) })
		}
	}
	return fmt.Errorf("table %q is not one of the source's", table)
}

func (m *mirror) scan(ctx context.Context, t sources.Table, row func(*event.Change) error) error {
	r, err := m.locate(t)
	if err != nil {
		return err
	}
	columns := map[string]string{} // by their stand-ins
	if r.prefix != "" && t.Schema != nil {
		for _, c := range t.Schema.Columns {
			if field := fieldName(c.Name); field != c.Name {
				columns[field] = c.Name
			}
		}
	}
	page := couch.Range{From: r.prefix, Limit: writers * requestDocs, Docs: true}
	if r.prefix != "" {
		page.To = strings.TrimSuffix(r.prefix, ":") + ";" // the next character
	}
	// Each page but the first starts with the last document of the one before.
	for listed, seen := page.Limit, ""; listed == page.Limit && err == nil; page.From = seen {
		listed = 0
		err = m.sink.client.AllDocs(ctx, r.db, page, func(id string, doc []byte) error {
			listed++
			repeated := id == seen
			if seen = id; repeated || !strings.HasPrefix(id, r.prefix) || couch.IsDesign(id) {
				return nil
			}
			return row(&event.Change{Op: event.Read, Table: t.Name, After: restoreNames(doc, columns)})
		})
	}
	return inDatabase(r.db, err)
}

// restoreNames undoes fieldName.
func restoreNames(doc []byte, columns map[string]string) []byte {
	if len(columns) == 0 {
		return doc
	}
	all, _ := members(doc)
	var fields []byte
	for _, m := range all {
		if column, ok := columns[m.name]; ok {
			fields = couch.AppendField(fields, []byte(column), m.value)
		} else if !strings.HasPrefix(m.name, "_") {
			fields = couch.AppendField(fields, []byte(m.name), m.value)
		}
	}
	return append(append([]byte{'{'}, strings.TrimPrefix(string(fields), ",")...), '}')
}
