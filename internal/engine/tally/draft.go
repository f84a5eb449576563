package tally

import "github.com/walrill/walrill/event"

// searched is how many entries are looked through before they get an index.
const searched = 8

// A Draft is what one open transaction will add to a Tally. The zero Draft is
// ready for use, by one goroutine at a time.
type Draft struct {
	entries []entry
	// Rows are counted in entries[open:]. A name before that may have meant another table.
	open   int
	latest int            // the entry that took the last row
	index  map[string]int // of entries[open+searched:]
}

// An entry is the rows of one table, or else one of its DDL events.
type entry struct {
	table   string
	counts  [event.Truncate + 1]uint64 // by operation
	was     string                     // its name before a rename
	dropped bool
}

// Add counts c.
func (d *Draft) Add(c *event.Change) {
	switch {
	case c.Op == event.DDL:
		d.addDDL(c)
	case c.Op == event.Loaded, c.Op == event.Truncate && c.Snapshot != 0:
	default:
		if d.latest >= len(d.entries) || d.entries[d.latest].table != c.Table {
			d.latest = d.find(c.Table)
		}
		d.entries[d.latest].counts[c.Op]++
	}
}

// find returns the open entry of a table, which it may have to make.
func (d *Draft) find(table string) int {
	n := len(d.entries)
	for i := d.open; i < min(n, d.open+searched); i++ {
		if d.entries[i].table == table {
			return i
		}
	}
	if n >= d.open+searched {
		if i, ok := d.index[table]; ok {
			return i
		}
		if d.index == nil {
			d.index = map[string]int{}
		}
		d.index[table] = n
	}
	d.entries = append(d.entries, entry{table: table})
	return n
}

func (d *Draft) addDDL(c *event.Change) {
	if c.For != "" { // the table itself is as it was
		return
	}
	e := entry{table: c.Table, dropped: c.DDL.Has(event.TableDropped)}
	for _, step := range c.DDL.Steps {
		if step.Kind == event.TableRenamed {
			e.was = step.Was
		}
	}
	d.entries = append(d.entries, e)
	d.openAt(len(d.entries))
}

func (d *Draft) openAt(i int) {
	d.open, d.latest = i, i
	if len(d.index) > 0 {
		clear(d.index)
	}
}

// Reset empties d, and keeps its memory.
func (d *Draft) Reset() {
	d.entries = d.entries[:0]
	d.openAt(0)
}
