package walrill

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/capture"
	"github.com/walrill/walrill/internal/latency"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// Mode says who delivers to a consumer, and from where.
type Mode = metastore.Mode

// The modes.
const (
	ModeOnline     = metastore.ModeOnline     // the host, from memory
	ModeBackground = metastore.ModeBackground // the host, from files
	ModeBackup     = metastore.ModeBackup     // a process that stands in for the host
	ModeActive     = metastore.ModeActive     // a process of its own
	ModeStopped    = metastore.ModeStopped    // nobody
)

type (
	// A ModeRecord is an online or a stop record: one change of mode.
	ModeRecord = metastore.Record
	// Latency counts durations. Buckets[i] counts those of at most Bound(i),
	// which is 1µs<<i, and over Bound(i-1). Count and Sum cover them all.
	Latency = latency.Histogram
	// SourceStats describes one source: its Name, its sources.Progress, its
	// LagSeconds behind the database, the Error that it is retrying or was
	// stopped by, its LastError and LastErrorTime, how many Changes and Retries
	// it has had, how many changes of a large transaction are Arriving, and how
	// many snapshot Requests it has yet to take on.
	SourceStats = capture.Status
)

// Stats is a picture of a log, its sources and its consumers. It holds no row
// data. Counters start at zero with each process.
type Stats struct {
	ID        string    `json:"id"`         // the log's identity
	Time      time.Time `json:"time"`       // when the picture was taken
	HostAlive bool      `json:"host_alive"` // a writer has the directory open
	// Error is why appends are refused: a failed sync, or a full log.
	Error string `json:"error,omitempty"`

	Oldest  Position `json:"oldest"` // all up to here is deleted
	Durable Position `json:"durable"`
	End     Position `json:"end"`

	Segments     int   `json:"segments"`
	DiskBytes    int64 `json:"disk_bytes"`
	MaxDiskBytes int64 `json:"max_disk_bytes,omitempty"`
	OnlineBuffer int64 `json:"online_buffer,omitempty"`

	AppendedBytes uint64  `json:"appended_bytes"`
	Syncs         Latency `json:"-"`

	Consumers []ConsumerStats `json:"consumers"` // by name
	Sources   []SourceStats   `json:"sources"`   // by name
}

// ConsumerStats describes one consumer, whichever process runs it.
type ConsumerStats struct {
	Name     string   `json:"name"`
	Mode     Mode     `json:"mode"`
	Position Position `json:"position"` // it has handled all up to here
	LagBytes int64    `json:"lag_bytes"`
	// LagSeconds is the age of the oldest change that it has not handled.
	LagSeconds float64 `json:"lag_seconds"`
	// OnlineStopped says that an operator has stopped online delivery.
	OnlineStopped bool `json:"online_stopped,omitempty"`
	// Error is the failure being retried, or the one that stopped it. A
	// success clears it. LastError stays.
	Error         string    `json:"error,omitempty"`
	LastError     string    `json:"last_error,omitempty"`
	LastErrorTime time.Time `json:"last_error_time,omitzero"`
	// BusySeconds is how long the call now in flight has been running.
	BusySeconds float64 `json:"busy_seconds,omitempty"`

	Events      uint64 `json:"events"`
	Retries     uint64 `json:"retries"`
	ModeChanges uint64 `json:"mode_changes"`
	// Delivery times each batch from its first append to its callback's return.
	Delivery Latency `json:"-"`

	Records []ModeRecord `json:"records,omitempty"` // the most recent, oldest first
}

// Stats describes the engine now. It reads a few small files, so call it
// for monitoring, and not for each event.
func (e *Engine) Stats() Stats {
	// The consumers first, so that none is seen past the end.
	consumers, err := e.meta.Consumers()
	live := map[string]*delivery{}
	for i, c := range consumers {
		d := e.delivery(c.Name)
		if live[c.Name] = d; d != nil {
			if now, ok := d.Status(); ok {
				consumers[i] = now
			}
		}
	}
	layout, _ := e.log.Layout()
	s := newStats(e.log, layout, e.meta, consumers)
	for i := range s.Consumers {
		if d := live[s.Consumers[i].Name]; d != nil {
			s.Consumers[i].Delivery = d.latency.Histogram()
		}
	}
	s.Consumers = append(s.Consumers, e.failingWithoutCursor(live)...)
	slices.SortFunc(s.Consumers, func(a, b ConsumerStats) int { return cmp.Compare(a.Name, b.Name) })
	if err := cmp.Or(e.log.Err(), e.keeper.Full(), err); err != nil {
		s.Error = err.Error()
	}
	s.HostAlive, s.MaxDiskBytes, s.OnlineBuffer = true, e.opts.MaxDiskBytes, e.opts.OnlineBuffer
	s.AppendedBytes, s.Syncs = e.log.Appended(), e.log.Syncs()
	s.Sources = append(s.Sources, e.sources.Statuses()...)
	return s
}

// failingWithoutCursor describes the consumers that are being retried and are
// not among known. One that is new to a trimmed log has no cursor until its
// destination has said where it stands.
func (e *Engine) failingWithoutCursor(known map[string]*delivery) (all []ConsumerStats) {
	e.mu.Lock()
	running := maps.Clone(e.consumers)
	e.mu.Unlock()
	for name, d := range running {
		_, listed := known[name]
		if err := d.Failure(); err != nil && !listed && !d.ended.Load() {
			all = append(all, ConsumerStats{Name: name, Mode: ModeBackground, Error: fmt.Sprintf("%.2000s", err.Error())})
		}
	}
	return all
}

func newStats(log wal.Source, layout wal.Layout, meta metastore.Store, consumers []metastore.Consumer) Stats {
	s := Stats{
		ID: log.ID(), Time: time.Now().UTC(),
		Oldest: Position(layout.Trimmed), Durable: Position(layout.Durable), End: Position(layout.End),
		Segments: len(layout.Segments), DiskBytes: layout.DiskBytes,
		Consumers: []ConsumerStats{}, Sources: []SourceStats{},
	}
	for _, c := range consumers {
		stats := ConsumerStats{
			Name: c.Name, Mode: c.Mode, Position: c.Position, LagBytes: layout.Segments.BytesAfter(uint64(c.Position)),
			OnlineStopped: meta.OnlineStopped(c.Name), Error: c.Error, LastError: c.LastError, LastErrorTime: c.LastErrorTime,
			Events: c.Events, Retries: c.Retries, ModeChanges: c.ModeChanges, Records: slices.Clone(c.Records),
		}
		if !meta.Locked(c.Name, metastore.Delivery) {
			stats.Mode = ModeStopped // a process that dies writes no record
		} else if !c.BusySince.IsZero() {
			stats.BusySeconds = s.Time.Sub(c.BusySince).Seconds()
		}
		if stats.LagBytes > 0 {
			if oldest := cdcworker.TimeAfter(log, c.Position); !oldest.IsZero() {
				stats.LagSeconds = max(0, s.Time.Sub(oldest).Seconds())
			}
		}
		s.Consumers = append(s.Consumers, stats)
	}
	return s
}
