package capture

import (
	"context"
	"encoding/json"
	"iter"
	"maps"
	"strings"
	"time"

	"github.com/walrill/walrill/internal/engine/tally"
	"github.com/walrill/walrill/sources"
)

func (s *session) ReportBacklog(b sources.Backlog) { s.meter.Report(b) }

func (s *session) WatchBacklog(every time.Duration, measure func(context.Context) (sources.Backlog, error)) {
	s.meter.Watch(s.Logger(), every, measure)
}

func (s *session) ReportSnapshots(due iter.Seq[sources.TableSnapshot]) {
	s.mu.Lock()
	// The last word of a phase must not be passed over.
	urgent := s.listedIn != s.status.Phase
	s.listedIn = s.status.Phase
	s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.tally.SetSnapshots(due, urgent)
	}
}

// tallyOf returns the figures of a source's tables.
func (h *Hub) tallyOf(source string) *tally.Tally {
	h.tallying.Lock()
	defer h.tallying.Unlock()
	if h.tallies[source] == nil {
		var announced []string
		for key, value := range h.states.of(source) {
			var t struct{ Name string }
			if strings.HasPrefix(key, tableKey) && json.Unmarshal(value, &t) == nil {
				announced = append(announced, t.Name)
			}
		}
		h.tallies[source] = tally.New(announced, tally.Load(h.dir, source))
		h.tallies[source].Restart()
	}
	return h.tallies[source]
}

// publishTables shows the tables to other processes. One that fails is tried
// again, and on a full disk must not look like a failure to save anything of worth.
func (h *Hub) publishTables(urgent bool) {
	h.tallying.Lock()
	tallies := maps.Clone(h.tallies)
	h.tallying.Unlock()
	for source, t := range tallies {
		_ = t.Save(h.dir, source, urgent)
	}
}

// forgetTables drops the figures of a source that is being removed.
func (h *Hub) forgetTables(source string) error {
	h.publishing.Lock()
	defer h.publishing.Unlock()
	h.tallying.Lock()
	defer h.tallying.Unlock()
	if t := h.tallies[source]; t != nil {
		t.Clear() // the next source of that name may have it already
	}
	return tally.Remove(h.dir, source)
}

// Tables returns the figures of a source's tables, for tally.Complete.
func (h *Hub) Tables(source string) []sources.TableStats {
	if r := h.runner(source); r != nil {
		return r.tally.Tables()
	}
	return tally.Load(h.dir, source)
}
