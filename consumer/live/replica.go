package live

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/pattern"
)

// A passing cause is one that ends with nobody's help.
type passing struct{ error }

func (p passing) Unwrap() error { return p.error }

var (
	errFilling      error = passing{errors.New("its rows are being sent")}
	errDisconnected error = passing{errors.New("its source is not connected")}
)

// A replica follows whichever table has a name, in one source's events. It does no I/O.
type replica[K comparable, V any] struct {
	decoders[K, V]
	table string

	// named has the ID of each table that answers to the name, by its full name.
	named map[string]string
	load  *load[K, V] // nil while it has no rows that can be trusted
	asked bool        // a refill is on its way
	down  bool        // the source has lost its database
	inTx  bool
	// changed says that it may have another answer than when that was last cleared.
	changed bool
}

func newReplica[K comparable, V any](d decoders[K, V], table string) *replica[K, V] {
	return &replica[K, V]{decoders: d, table: table, named: map[string]string{}}
}

func (r *replica[K, V]) answers(table string) bool { return pattern.Table(r.table, table) }

// idOf goes by the name where a source has nothing else.
func idOf(c *event.Change) string {
	if c.Schema == nil || c.Schema.ID == "" {
		return c.Table
	}
	return c.Schema.ID
}

func (r *replica[K, V]) apply(e *event.Event) {
	r.inTx = !e.TxEnd
	c, id := &e.Change, idOf(&e.Change)
	if was, renamed := c.DDL.FormerName(); renamed && (r.named[was] == id || r.named[was] == was) {
		r.vacate(was)
	}
	if !r.answers(c.Table) {
		return
	}
	r.changed = true
	if c.Op == event.DDL && c.DDL.Has(event.TableDropped) {
		if r.named[c.Table] == id {
			r.vacate(c.Table)
		}
		return
	}
	if r.named[c.Table] != id {
		r.vacate(c.Table)
		r.named[c.Table] = id
	}
	switch l := r.load; {
	case c.Op == event.Truncate && c.Snapshot&event.SnapshotReload != 0:
		r.load, r.asked = newLoad(r.decoders, c), false
	case l == nil || l.id != id:
	case c.Op == event.Truncate:
		l.empty()
	case c.Op == event.Loaded:
		l.loaded = true
	case c.Op == event.DDL:
		// A refill announces its table, and then starts over anyway.
		if c.For == "" && !l.survives(c) {
			r.distrust()
		}
	case !l.apply(c):
		r.distrust()
	}
}

// vacate forgets the table that has had a name. It misses its changes from here on.
func (r *replica[K, V]) vacate(name string) {
	if id, had := r.named[name]; had && r.load != nil && r.load.id == id {
		r.load = nil
	}
	delete(r.named, name)
	r.asked, r.changed = false, true
}

func (r *replica[K, V]) distrust() { r.load, r.asked, r.changed = nil, false, true }

func (r *replica[K, V]) hear(n event.Notice) {
	switch n.Kind {
	case event.Connected, event.Disconnected:
		r.down, r.changed = n.Kind == event.Disconnected, true
	case event.Gap:
		r.distrust()
	case event.Warning:
		// In the words of sources.HeldTable.
		if table, _, held := strings.Cut(n.Text, " is not captured: "); held && r.answers(strings.TrimPrefix(table, "table ")) {
			r.distrust()
		}
	}
}

// lacks returns the table whose rows must be asked for, or "".
func (r *replica[K, V]) lacks() string {
	if len(r.named) == 1 && r.load == nil && !r.asked {
		for name := range r.named {
			return name
		}
	}
	return ""
}

// fault returns why its rows are not those of the table, or nil.
func (r *replica[K, V]) fault() error {
	switch {
	case r.down:
		return errDisconnected
	case len(r.named) == 0:
		return errors.New("its source captures no table of that name; see whether it exists, and is among the source's tables")
	case len(r.named) > 1:
		return fmt.Errorf("the tables %q all answer to that name; give one in full", slices.Sorted(maps.Keys(r.named)))
	case r.load == nil || !r.load.loaded && r.load.misfit == nil:
		return errFilling
	}
	return r.load.fault()
}
