package consumertest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
	"github.com/walrill/walrill/internal/codec/rowkey"
)

// A Table makes changes as a source does, of rows that are JSON objects. Its methods
// panic at a row that is not one, or lacks the key.
type Table struct {
	Name string
	Key  []string // the key's columns
	// Columns need only list those whose type does not show in JSON, such as Bytes.
	Columns []event.Column
}

// Insert returns the insert of a row.
func (t Table) Insert(row string) event.Change { return t.change(event.Insert, "", row) }

// Update returns the update of a row. before may be just the key.
func (t Table) Update(before, after string) event.Change {
	return t.change(event.Update, before, after)
}

// Delete returns the delete of a row, which may be just the key.
func (t Table) Delete(row string) event.Change { return t.change(event.Delete, row, "") }

// Truncate returns the change that empties the table.
func (t Table) Truncate() event.Change { return t.change(event.Truncate, "", "") }

func (t Table) change(op event.Op, before, after string) event.Change {
	s := &event.Schema{ID: t.Name, Key: t.Key, Columns: slices.Clone(t.Columns)}
	c := event.Change{Op: op, Table: t.Name, After: t.image(s, after), Before: t.image(s, before)}
	c.Schema = s.Renamed("", t.Name)
	if op == event.Truncate || len(t.Key) == 0 {
		return c
	}
	row := t.image(s, cmp.Or(after, before))
	for i, column := range t.Key {
		value := rowkey.Field(row, []byte(column))
		if value == nil {
			panic(fmt.Sprintf("consumertest: a row of table %q lacks the key's column %q", t.Name, column))
		}
		c.Key = append(append(c.Key, jsonx.Label(i, column)...), value...)
	}
	c.Key = append(c.Key, '}')
	return c
}

// image returns a row in compact form, and adds its columns to s.
func (t Table) image(s *event.Schema, row string) []byte {
	if row == "" {
		return nil
	}
	var compact bytes.Buffer
	err := json.Compact(&compact, []byte(row))
	if err == nil {
		err = jsonx.Fields(compact.Bytes(), func(name, value []byte) error {
			if s.Column(string(name)) == nil {
				s.Columns = append(s.Columns, event.Column{Name: string(name), Type: typeOf(value), Nullable: !slices.Contains(t.Key, string(name))})
			}
			return nil
		})
	}
	if err != nil {
		panic(fmt.Sprintf("consumertest: a row of table %q is no JSON object: %v", t.Name, err))
	}
	return compact.Bytes()
}

func typeOf(value []byte) event.Type {
	switch value[0] {
	case '"', 'n':
		return event.Text
	case 't', 'f':
		return event.Bool
	case '{':
		return event.JSON
	case '[':
		return event.Array
	}
	if bytes.ContainsAny(value, ".eE") {
		return event.Decimal
	}
	return event.Int
}

// A Feed delivers your changes to a consumer as the engine would, with no log and
// no database. They come from a source called "test".
type Feed struct {
	t        testing.TB
	consumer consumer.Consumer
	position event.Position
	last     []event.Event
	resumed  bool
}

// NewFeed returns a Feed for c, whose calls get t's context.
func NewFeed(t testing.TB, c consumer.Consumer) *Feed { return &Feed{t: t, consumer: c} }

// Commit delivers changes as one transaction, flushes, and returns the consumer's error.
// It overwrites the events' bytes after the call, which shows up a consumer that keeps them.
func (f *Feed) Commit(changes ...event.Change) error {
	history := event.NewHistory("00000000000000000000000000000001", "1", 0)
	tx := &event.Tx{ID: fmt.Sprint(f.position), Time: time.Now().UTC()}
	f.last = nil
	for _, c := range changes {
		if c.Op.OfTable() && !consumer.FollowsSchema(f.consumer) {
			continue
		}
		c.Tx = cmp.Or(c.Tx, tx)
		f.position += 100
		f.last = append(f.last, event.Event{Change: c.Clone(), Position: f.position, Source: "test", Time: tx.Time, History: history})
	}
	if n := len(f.last); n > 0 {
		f.last[n-1].TxEnd = true
	}
	return f.deliver()
}

// Repeat delivers the last transaction again, as after an error or a crash. A Resumer
// gets only what lies past its cursor.
func (f *Feed) Repeat() error {
	f.resumed = false
	return f.deliver()
}

func (f *Feed) deliver() error {
	ctx := f.t.Context()
	var handled event.Position
	if !f.resumed {
		cursor, err := consumer.Resume(ctx, f.consumer)
		if err == nil && cursor != "" {
			_, handled, err = cursor.Split()
		}
		if err != nil && !errors.Is(err, consumer.ErrNoCursor) {
			return err
		}
	}
	var batch []event.Event
	for _, e := range f.last {
		if e.Position > handled {
			batch = append(batch, e.Clone())
		}
	}
	if batch == nil {
		return nil
	}
	buffers := slices.Clone(batch) // the consumer may change batch
	err := f.consumer.OnEvents(ctx, batch)
	spoil(buffers)
	clear(batch)
	if err == nil {
		err = consumer.Flush(ctx, f.consumer)
	}
	f.resumed = err == nil
	return err
}
