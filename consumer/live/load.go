package live

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/rowkey"
	"github.com/walrill/walrill/internal/codec/rowstruct"
)

// decoders has those of a table's two types.
type decoders[K comparable, V any] struct {
	keys *rowstruct.Decoder[K]
	rows *rowstruct.Decoder[V]
}

// fit returns why the types cannot hold the table of c, or nil.
func (d decoders[K, V]) fit(c *event.Change) error {
	if err := d.keys.FitsKey(c.Schema); err != nil {
		return misfit[K]("the key", c, err)
	}
	return misfit[V]("a row", c, d.rows.Fits(c.Schema))
}

func misfit[T any](what string, c *event.Change, problem error) error {
	if problem == nil {
		return nil
	}
	return fmt.Errorf("%s of table %q does not fit %s: %w", what, c.Table, reflect.TypeFor[T](), problem)
}

// A load is a table's rows, from the start of a reload on.
type load[K comparable, V any] struct {
	decoders[K, V]
	id     string        // of the table
	schema *event.Schema // the latest, which fits unless misfit says otherwise
	loaded bool          // the reload has ended

	rows      *draft[K, V]
	unfit     map[K]unfitRow[V] // those that are not among them
	unfitKeys map[string]error  // nor are these, by the JSON of a key that does not decode
	misfit    error             // why it has given up, and keeps no rows
}

// An unfitRow is one that does not decode, until a change puts it right.
type unfitRow[V any] struct {
	cause error
	after []byte
	held  *V // what after leaves out
}

// newLoad takes the Truncate that starts a reload.
func newLoad[K comparable, V any](d decoders[K, V], c *event.Change) *load[K, V] {
	l := &load[K, V]{decoders: d, id: idOf(c), schema: c.Schema, rows: newDraft[K, V](), unfit: map[K]unfitRow[V]{}, unfitKeys: map[string]error{}}
	l.giveUp(d.fit(c))
	return l
}

func (l *load[K, V]) giveUp(cause error) {
	if cause != nil {
		l.misfit = cause
		l.empty()
	}
}

func (l *load[K, V]) empty() {
	l.rows.clear()
	clear(l.unfit)
	clear(l.unfitKeys)
}

// fault returns what is wrong with the rows that it has been sent, or nil.
func (l *load[K, V]) fault() error {
	for _, u := range l.unfit {
		return u.cause
	}
	for _, cause := range l.unfitKeys {
		return cause
	}
	return l.misfit
}

// survives takes a schema change, and reports whether the rows need not be sent again.
func (l *load[K, V]) survives(c *event.Change) bool {
	was := l.schema
	l.schema = c.Schema
	if err := l.fit(c); err != nil {
		l.giveUp(err)
		return true
	}
	return !slices.ContainsFunc(c.DDL.Steps, func(s event.Step) bool {
		switch {
		case s.Kind == event.TableRenamed:
			return false
		case s.Column == "" || l.fault() != nil:
			return true
		}
		return l.decoders.rows.Takes(c.Schema, s.Column) || l.decoders.rows.Takes(was, s.Column) ||
			s.Kind == event.ColumnRenamed && l.decoders.rows.Takes(was, s.Was) || slices.Contains(c.Schema.Key, s.Column)
	})
}

// apply takes a change of a row, and reports whether it could.
func (l *load[K, V]) apply(c *event.Change) bool {
	if c.Schema != l.schema && l.misfit == nil {
		l.schema = c.Schema
		l.giveUp(l.fit(c))
	}
	// Until it is loaded, a missing row's read is yet to come, with this update in it.
	return l.misfit != nil || l.change(c) || !l.loaded
}

// keyOf decodes a key.
func (l *load[K, V]) keyOf(row rowstruct.Row) (key K, err error) {
	err = l.keys.DecodeKey(&key, row)
	return l.rows.normal(key), err
}

// change reports false for an update that leaves values out, of a row that is not there.
func (l *load[K, V]) change(c *event.Change) bool {
	was := rowstruct.Of(c, event.ImageKey)
	key, keyErr := l.keyOf(was)
	old, oldErr := key, keyErr
	if rowkey.Moved(c) {
		was = rowstruct.OldKey(c)
		old, oldErr = l.keyOf(was)
	}
	switch {
	case oldErr != nil:
		delete(l.unfitKeys, string(was.JSON))
		old = key
	case keyErr != nil || c.Op == event.Delete:
		l.remove(old)
	}
	switch {
	case c.Op == event.Delete:
	case keyErr != nil:
		l.unfitKeys[string(c.Key)] = misfit[K]("the key", c, keyErr)
	default:
		return l.put(c, old, key)
	}
	return true
}

// put gives the row that was under old its new key and values. It reports as change does.
func (l *load[K, V]) put(c *event.Change, old, key K) bool {
	next := &leaf[K, V]{key: key}
	after, held, missing := l.complete(c, old)
	var err error
	switch {
	case missing == nil:
		err = l.decoders.rows.Decode(&next.row, after)
	case held == nil:
		return false
	default:
		err = l.decoders.rows.DecodeOver(&next.row, after, held, missing)
	}
	if old != key || err != nil {
		l.remove(old)
	}
	if err != nil {
		l.unfit[key] = unfitRow[V]{misfit[V]("a row", c, err), bytes.Clone(after.JSON), held}
		return true
	}
	delete(l.unfit, key)
	l.rows.put(next)
	return true
}

// complete returns the new row of c, and the one that has the values which that lacks.
func (l *load[K, V]) complete(c *event.Change, key K) (after rowstruct.Row, held *V, missing []string) {
	after = rowstruct.Of(c, event.ImageAfter)
	if len(c.Unchanged) == 0 {
		return after, nil, nil
	}
	u := l.unfit[key]
	for _, column := range c.Unchanged {
		if value := rowkey.Field(u.after, []byte(column)); value != nil {
			after.JSON = rowstruct.WithField(after.JSON, []byte(column), value)
		} else if l.decoders.rows.Takes(c.Schema, column) {
			missing = append(missing, column)
		}
	}
	if row, found := l.rows.Get(key); found {
		return after, &row, missing
	}
	return after, u.held, missing
}

func (l *load[K, V]) remove(key K) {
	l.rows.remove(key)
	delete(l.unfit, key)
}
