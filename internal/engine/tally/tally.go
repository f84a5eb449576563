package tally

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

const (
	// maxTables bounds the memory for a source that makes up names without end.
	// Further tables are summed under the name others.
	maxTables = 50_000
	others    = "*"

	// A list of more than shortList snapshots is not gone through again before
	// restPerSnapshot for each of them has passed.
	shortList       = 64
	restPerSnapshot = 100 * time.Microsecond
)

// A Tally is the tables of one source. It is safe for concurrent use.
type Tally struct {
	mu        sync.Mutex
	tables    map[string]*sources.TableStats // with neither state nor progress
	sorted    []*sources.TableStats          // by name; nil if tables has changed
	snapshots map[string]sources.TableSnapshot
	restUntil time.Time

	unsaved bool
	savedAt time.Time
}

// New returns a tally of the tables that a source has announced, with the
// figures that were last saved. If it has announced none, those say which there are.
func New(announced []string, last []sources.TableStats) *Tally {
	t := &Tally{tables: map[string]*sources.TableStats{}}
	for _, name := range announced {
		t.table(name)
	}
	for _, saved := range last {
		if len(announced) == 0 || t.tables[saved.Name] != nil {
			saved.State, saved.RowsDone, saved.RowsTotal = "", 0, 0
			table := t.table(saved.Name)
			saved.Name = table.Name
			*table = saved
		}
	}
	return t
}

// table returns the table of that name, which it may have to make.
func (t *Tally) table(name string) *sources.TableStats {
	table := t.tables[name]
	switch {
	case table != nil:
		return table
	case len(t.tables) >= maxTables && name != others:
		return t.table(others)
	}
	table = &sources.TableStats{Name: strings.Clone(name)}
	t.tables[table.Name], t.sorted = table, nil
	return table
}

func (t *Tally) drop(name string) {
	delete(t.tables, name)
	t.sorted = nil
}

// Clear forgets all tables.
func (t *Tally) Clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tables, t.sorted, t.snapshots, t.unsaved = map[string]*sources.TableStats{}, nil, nil, false
}

// Restart sets the counters to zero.
func (t *Tally) Restart() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, table := range t.tables {
		*table = sources.TableStats{Name: table.Name, LastChange: table.LastChange}
	}
	t.unsaved = true
}

// Commit adds a transaction, which its database committed at when.
func (t *Tally) Commit(d *Draft, when time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unsaved = true
	for i := range d.entries {
		e := &d.entries[i]
		if e.dropped {
			t.drop(e.table)
			continue
		}
		if renamed := t.tables[e.was]; e.was != "" && renamed != nil {
			t.drop(e.was)
			renamed.Name = strings.Clone(e.table)
			t.tables[renamed.Name] = renamed
		}
		table := t.table(e.table)
		before := table.Changes()
		table.Inserts += e.counts[event.Insert]
		table.Updates += e.counts[event.Update]
		table.Deletes += e.counts[event.Delete]
		table.Truncates += e.counts[event.Truncate]
		table.Reads += e.counts[event.Read]
		if table.Changes() != before {
			table.LastChange = when.UTC()
		}
	}
}

// SetSnapshots replaces the snapshots that are due. Unless urgent, it passes
// over a call that comes soon after one with a long list.
func (t *Tally) SetSnapshots(due iter.Seq[sources.TableSnapshot], urgent bool) {
	t.mu.Lock()
	resting := !urgent && len(t.snapshots) > shortList && time.Now().Before(t.restUntil)
	t.mu.Unlock()
	if resting {
		return
	}
	var snapshots map[string]sources.TableSnapshot
	for s := range due {
		if snapshots == nil {
			snapshots = map[string]sources.TableSnapshot{}
		}
		// Of a table's several, the one that is being worked on.
		if other, ok := snapshots[s.Table]; !ok || !s.Paused && (other.Paused || s.RowsDone > other.RowsDone) {
			snapshots[s.Table] = s
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unsaved = t.unsaved || !maps.Equal(snapshots, t.snapshots)
	if t.snapshots = snapshots; len(snapshots) > shortList {
		t.restUntil = time.Now().Add(time.Duration(len(snapshots)) * restPerSnapshot)
	}
}

// Tables returns a copy of the figures, by name. See [Complete].
func (t *Tally) Tables() []sources.TableStats {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sorted == nil {
		t.sorted = slices.SortedFunc(maps.Values(t.tables), func(a, b *sources.TableStats) int { return strings.Compare(a.Name, b.Name) })
	}
	all := slices.Grow([]sources.TableStats(nil), len(t.sorted))
	for _, table := range t.sorted {
		all = append(all, *table)
	}
	for name := range t.snapshots {
		if t.tables[name] == nil {
			all = append(all, sources.TableStats{Name: name})
		}
	}
	if len(all) > len(t.sorted) {
		sortByName(all)
	}
	for i := range all {
		s, due := t.snapshots[all[i].Name]
		all[i].State, all[i].RowsDone, all[i].RowsTotal = stateOf(s, due), s.RowsDone, s.RowsTotal
	}
	return all
}

func stateOf(s sources.TableSnapshot, due bool) sources.TableState {
	switch {
	case !due:
		return sources.TableStreaming
	case s.Paused:
		return sources.TablePaused
	case s.RowsDone == 0:
		return sources.TableQueued
	}
	return sources.TableCopying
}

// Complete adds to a list of tables what follows from their source's status.
func Complete(tables []sources.TableStats, phase sources.Phase, held []sources.HeldTable) []sources.TableStats {
	if phase != sources.PhaseStreaming && phase != sources.PhaseSnapshot {
		for i := range tables {
			tables[i].State = sources.TableStopped
		}
	}
	known := len(tables)
	for _, h := range held {
		i, found := slices.BinarySearchFunc(tables[:known], h.Table, func(t sources.TableStats, name string) int { return strings.Compare(t.Name, name) })
		if !found {
			i, tables = len(tables), append(tables, sources.TableStats{Name: h.Table})
		}
		tables[i].State = sources.TableHeldBack
	}
	if len(tables) > known {
		sortByName(tables)
	}
	return tables
}

func sortByName(tables []sources.TableStats) {
	slices.SortFunc(tables, func(a, b sources.TableStats) int { return strings.Compare(a.Name, b.Name) })
}
