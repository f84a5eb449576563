package health

import (
	"cmp"
	"slices"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/sources"
)

// A Table is a table with the name of its source.
type Table struct {
	Source string `json:"source"`
	*sources.TableStats
}

// Tables lists the tables of all sources, by source and name. They point into s.
func Tables(s walrill.Stats) (all []Table) {
	for _, src := range s.Sources {
		all = slices.Grow(all, len(src.Tables))
		for i := range src.Tables {
			all = append(all, Table{src.Name, &src.Tables[i]})
		}
	}
	return all
}

// ByTrouble orders tables as an operator wants them: those that are held back, those
// in a snapshot, and then the busiest.
func ByTrouble(a, b Table) int {
	if c := cmp.Or(cmp.Compare(urgency(b.State), urgency(a.State)), cmp.Compare(b.Changes(), a.Changes())); c != 0 {
		return c
	}
	if queued := a.State == sources.TableQueued; queued != (b.State == sources.TableQueued) {
		if queued {
			return -1
		}
		return 1
	}
	return ByName(a, b)
}

// urgency leaves out the queued, of which there may be thousands.
func urgency(s sources.TableState) int {
	switch s {
	case sources.TableHeldBack:
		return 3
	case sources.TablePaused:
		return 2
	case sources.TableCopying:
		return 1
	default:
		return 0
	}
}

// ByName orders tables by their names, and then by those of their sources.
func ByName(a, b Table) int {
	if c := cmp.Compare(a.Name, b.Name); c != 0 {
		return c
	}
	return cmp.Compare(a.Source, b.Source)
}

// A Record is a change of mode with the name of its consumer.
type Record struct {
	Consumer string `json:"consumer"`
	*walrill.ModeRecord
}

// Records lists the consumers' changes of mode, oldest first. They point into s.
func Records(s walrill.Stats) (all []Record) {
	for _, c := range s.Consumers {
		for i := range c.Records {
			all = append(all, Record{c.Name, &c.Records[i]})
		}
	}
	slices.SortStableFunc(all, func(a, b Record) int { return a.Time.Compare(b.Time) })
	return all
}

// ShownMode is a consumer's mode, or PAUSED if that is why it is stopped.
func ShownMode(c walrill.ConsumerStats) string {
	if c.Paused && c.Mode == walrill.ModeStopped {
		return "PAUSED"
	}
	return string(c.Mode)
}
