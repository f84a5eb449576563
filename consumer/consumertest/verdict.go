package consumertest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/walrill/walrill/event"
)

// holds checks that the target has all of the log's first least entries, and
// nothing past the first most.
func (d *driver) holds(least, most int) error {
	if d.target.Events != nil {
		if err := d.holdsEvents(least, most); err != nil {
			return err
		}
	}
	if d.target.Rows != nil {
		return d.holdsRows(least, most)
	}
	return nil
}

func (d *driver) holdsEvents(least, most int) error {
	got, err := d.target.Events()
	if err != nil {
		return fmt.Errorf("read the target's events: %w", err)
	}
	index := map[event.Position]int{}
	for i, e := range d.log[:most] {
		if e.notice == 0 {
			index[e.Position] = i
		}
	}
	seen, newest, end := map[int]bool{}, map[string]int{}, 0
	for _, e := range got {
		i, ok := index[e.Position]
		if !ok {
			return fmt.Errorf("the target has an event at %d, which it should not", e.Position)
		}
		want := d.log[i].Event
		if e.Op != 0 && !sameChange(e.Change, want.Change) {
			return fmt.Errorf("the event at %d is %s, want %s", e.Position, describe(e.Change), describe(want.Change))
		}
		if seen[i] {
			if d.ExactlyOnce {
				return fmt.Errorf("the event at %d is doubled", e.Position)
			}
			continue
		}
		scope := d.scope(want.Change)
		if newest[scope] > i {
			return fmt.Errorf("the event at %d is out of order: it follows %d", e.Position, d.log[newest[scope]].Position)
		}
		seen[i], newest[scope], end = true, i, max(end, i+1)
	}
	if d.Atomic {
		for least = max(least, end); least > 0 && !d.log[least-1].TxEnd; {
			least++
		}
	}
	for i, e := range d.log[:least] {
		if e.notice == 0 && !seen[i] {
			return fmt.Errorf("the event at %d is missing: %s", e.Position, describe(e.Change))
		}
	}
	return nil
}

func (d *driver) scope(c event.Change) string {
	switch d.Order {
	case OrderPerTable:
		return c.Table
	case OrderPerKey:
		return c.Table + string(c.Key)
	default:
		return ""
	}
}

func describe(c event.Change) string {
	return fmt.Sprintf("%v %s key %s before %s after %s", c.Op, c.Table, c.Key, c.Before, c.After)
}

func sameChange(a, b event.Change) bool {
	return a.Op == b.Op && a.Table == b.Table && sameJSON(a.Key, b.Key) && sameJSON(a.Before, b.Before) && sameJSON(a.After, b.After)
}

func sameJSON(a, b []byte) bool {
	var x, y any
	return bytes.Equal(a, b) || json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}

// holdsRows looks for a moment between least and most when the tables were as
// they are at the target.
func (d *driver) holdsRows(least, most int) error {
	if least < most && !d.Atomic {
		return nil // it may have applied any part of a batch
	}
	got := map[string][]string{}
	model := map[string]map[int64]row{}
	for _, table := range d.tables() {
		model[table] = map[int64]row{}
		objects, err := d.target.Rows(table)
		if err != nil {
			return fmt.Errorf("read the target's %s: %w", table, err)
		}
		for _, object := range objects {
			var r row
			if err := json.Unmarshal(object, &r); err != nil {
				return fmt.Errorf("the target's %s has the row %q: %w", table, object, err)
			}
			got[table] = append(got[table], string(r.json()))
		}
	}
	var err error
	for i := 0; i <= most; i++ {
		if i > 0 {
			d.log[i-1].apply(model[d.log[i-1].Table])
		}
		if i >= least && (i == 0 || d.log[i-1].TxEnd) {
			if err = d.compareRows(got, model); err == nil {
				return nil
			}
		}
	}
	if least < most && err != nil {
		return fmt.Errorf("the target is as after no transaction; against the last one delivered: %w", err)
	}
	return err
}

func (d *driver) compareRows(got map[string][]string, model map[string]map[int64]row) error {
	for _, table := range d.tables() {
		extra := slices.Clone(got[table])
		for _, r := range model[table] {
			i := slices.Index(extra, string(r.json()))
			if i < 0 {
				return fmt.Errorf("%s lacks the row %s; it has %s", table, r.json(), got[table])
			}
			extra = slices.Delete(extra, i, i+1)
		}
		if len(extra) > 0 {
			return fmt.Errorf("%s has rows too many: %s", table, extra)
		}
	}
	return nil
}
