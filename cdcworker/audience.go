package cdcworker

import (
	"slices"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/engine/record"
)

// An audience is whoever a feed is for. The zero value gets rows, and no refill's.
type audience struct {
	consumer string   // whose refills pass
	schemas  bool     // the events about tables pass
	sources  []string // whose records alone pass, unless nil
}

// everybody is no consumer's name, and stands for all.
const everybody = "*"

func (c *Config) audience() audience {
	a := audience{consumer: c.Name, schemas: c.SchemaChanges || consumer.FollowsSchema(c.Consumer)}
	if c.Fill != nil {
		a.sources = c.Fill.Sources
	}
	return a
}

func (a audience) hears(source string) bool {
	return a.sources == nil || slices.Contains(a.sources, source)
}

func (a audience) gets(e *event.Event) bool {
	return (e.For == "" || e.For == a.consumer || a.consumer == everybody) && (a.schemas || !e.Op.OfTable() || e.DDL != nil && e.DDL.Truncates)
}

// sift takes out those of f.events[from:] that are not meant for the audience.
func (f *feed) sift(b *batch, from int) {
	kept := from
	for i := from; i < len(f.events); i++ {
		e := &f.events[i]
		was, renamed := e.DDL.FormerName()
		if renamed && !f.schemas && e.For == "" && e.Position > f.position {
			b.renamed = append(b.renamed, *e)
		}
		if !f.gets(e) {
			if e.TxEnd && kept > 0 {
				f.events[kept-1].TxEnd = true
			}
			continue
		}
		if !f.schemas && e.Op == event.DDL {
			if e.Op, e.DDL = event.Truncate, nil; renamed {
				e.Table, e.Schema = was, e.Schema.Renamed(e.Table, was)
			}
		}
		if !f.schemas {
			// It may pass the change on to a log where its name means another.
			e.Snapshot, e.For = e.Snapshot&^event.SnapshotReload, ""
		}
		if kept != i {
			f.events[kept] = *e
		}
		kept++
	}
	f.events = f.events[:kept]
}

// getsMoreOfTx reads ahead, to learn whether the rest of the open transaction has
// an event for the audience. Delivery reports what cannot be read, when it gets there.
func (f *feed) getsMoreOfTx() bool {
	r := f.log.Reader(uint64(f.position))
	r.Context = f.reader.Context
	defer r.Close()
	var d record.Decoder
	var events []event.Event
	for {
		span, err := r.Read(1)
		if err != nil || span.Empty() {
			return true
		}
		for payload, end := span.Peek(); payload != nil; payload, end = span.Peek() {
			if _, err = d.Open(payload, span.Start, r); err == nil {
				events, err = d.Events(events[:0], event.Position(end), f.history)
			}
			if err != nil {
				return true
			}
			for i := range events {
				if f.gets(&events[i]) {
					return true
				}
			}
			if !d.Header.Continues {
				return false
			}
			span.Skip(end)
		}
	}
}
