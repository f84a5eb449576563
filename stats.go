package walrill

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/engine/capture"
	"github.com/walrill/walrill/internal/engine/cursor"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/latency"
	"github.com/walrill/walrill/internal/engine/refill"
	"github.com/walrill/walrill/internal/engine/tally"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/sources"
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

// A ModeRecord is an online or a stop record: one change of mode.
type ModeRecord = metastore.Record

// Latency counts durations. Buckets[i] counts those of at most Bound(i) and
// over Bound(i-1). Longer ones are only in Count and Sum.
type Latency struct {
	Count   uint64
	Sum     time.Duration
	Buckets [25]uint64
}

// Bound returns the upper bound of bucket i: 1µs, 2µs, 4µs and so on to 17s.
func (l Latency) Bound(i int) time.Duration { return latency.Histogram(l).Bound(i) }

// Lag is a Latency for longer times.
type Lag Latency

// Bound returns the upper bound of bucket i: 1ms, 2ms, 4ms and so on to 4.7 hours.
func (Lag) Bound(i int) time.Duration { return time.Millisecond << i }

// Stats is a picture of a log, its sources and its consumers. It holds no row
// data. Counters start at zero with each process, and a consumer's with each
// call that runs it.
type Stats struct {
	ID        string    `json:"id"`         // the log's identity
	Time      time.Time `json:"time"`       // when the picture was taken
	HostAlive bool      `json:"host_alive"` // a writer has the directory open
	// Error is why appends are refused: a failed sync, a full log or a full disk.
	Error string `json:"error,omitempty"`

	Oldest  Position `json:"oldest"` // all up to here is deleted
	Durable Position `json:"durable"`
	End     Position `json:"end"`

	Segments     int   `json:"segments"`
	DiskBytes    int64 `json:"disk_bytes"`
	MaxDiskBytes int64 `json:"max_disk_bytes,omitempty"`
	// FreeDiskBytes is the room on the log's file system, or -1 if unknown.
	FreeDiskBytes int64 `json:"free_disk_bytes"`
	OnlineBuffer  int64 `json:"online_buffer,omitempty"`

	AppendedBytes uint64  `json:"appended_bytes"`
	Syncs         Latency `json:"-"`

	// Archive is nil without one.
	Archive *ArchiveStats `json:"archive,omitempty"`

	Consumers []ConsumerStats `json:"consumers"` // by name
	Sources   []SourceStats   `json:"sources"`   // by name
	Configs   []ConfigStats   `json:"configs,omitempty"`
}

// ConsumerStats describes one consumer, whichever process runs it.
type ConsumerStats struct {
	Name     string   `json:"name"`
	Mode     Mode     `json:"mode"`
	Position Position `json:"position"` // it has handled all up to here
	LagBytes int64    `json:"lag_bytes"`
	// LagSeconds is the age of the oldest change that it has not handled.
	LagSeconds float64 `json:"lag_seconds"`
	// EndToEndSeconds is how far its destination is behind the databases: the time
	// since they committed the oldest change that it has not, in the log or not yet.
	EndToEndSeconds float64 `json:"end_to_end_seconds"`
	// EndToEndUnknown says that it may be further, since a source is not running.
	EndToEndUnknown bool `json:"end_to_end_unknown,omitempty"`
	// GatherSeconds is how long it may gather events before it commits them, as a
	// data lake does. That much lag is no sign of trouble.
	GatherSeconds float64 `json:"gather_seconds,omitempty"`
	// Hosted says that the host runs it, or waits to.
	Hosted bool `json:"hosted,omitempty"`
	// OnlineStopped says that an operator has stopped online delivery.
	OnlineStopped bool `json:"online_stopped,omitempty"`
	// Paused says that an operator has paused it. Its mode is ModeStopped once the
	// batch in flight is done.
	Paused bool `json:"paused,omitempty"`
	// Error is the failure being retried, or the one that stopped it. A
	// success clears it. LastError stays.
	Error         string    `json:"error,omitempty"`
	LastError     string    `json:"last_error,omitempty"`
	LastErrorTime time.Time `json:"last_error_time,omitzero"`
	// BusySeconds is how long the call now in flight has been running.
	BusySeconds float64 `json:"busy_seconds,omitempty"`

	// Held tables are not kept up to date until somebody acts. Reloading ones show
	// their old rows until the new are all there. Parked tables and columns were
	// dropped at the source, and are kept aside.
	Held      []TableNote `json:"held,omitempty"`
	Reloading []TableNote `json:"reloading,omitempty"`
	Parked    []TableNote `json:"parked,omitempty"`
	// Untended tables are up to date, but their compaction or cleanup has failed.
	Untended []TableNote `json:"untended,omitempty"`
	// Awaits lists the sources that have yet to take on a refill for it.
	Awaits []string `json:"awaits,omitempty"`

	Events      uint64 `json:"events"`
	Retries     uint64 `json:"retries"`
	ModeChanges uint64 `json:"mode_changes"`
	// Refills counts the times that it has asked for one by itself.
	Refills uint64 `json:"refills,omitempty"`
	// Delivery times each batch from its first append to its callback's return.
	Delivery Latency `json:"-"`
	// EndToEnd times each of its commits from the source's commit of its first event.
	EndToEnd Lag `json:"-"`

	Records []ModeRecord `json:"records,omitempty"` // the most recent, oldest first
}

// A TableNote is what a destination says of one of its tables.
type TableNote struct {
	Table string `json:"table"`          // in the destination's words; * for any
	Text  string `json:"text,omitempty"` // the cause, with the remedy
}

func newTableNotes(notes []contract.TableNote) (all []TableNote) {
	for _, n := range notes {
		all = append(all, TableNote(n))
	}
	return all
}

// SourceStats describes one source.
type SourceStats struct {
	Name string `json:"name"`
	sources.Progress
	// LagSeconds is how far it is known to be behind its database.
	LagSeconds float64 `json:"lag_seconds"`
	// LagUnknown says that nothing watches the database, since the source is
	// not running. LagSeconds is then 0.
	LagUnknown bool `json:"lag_unknown,omitempty"`
	// Error is the failure being retried, or the one that stopped it.
	// Progress clears it. LastError stays.
	Error         string    `json:"error,omitempty"`
	LastError     string    `json:"last_error,omitempty"`
	LastErrorTime time.Time `json:"last_error_time,omitzero"`

	Changes uint64 `json:"changes"`
	// Arriving counts the changes so far of large transactions that are not yet whole.
	Arriving int64  `json:"arriving,omitempty"`
	Retries  uint64 `json:"retries"`
	// Requests counts the snapshot requests that it has not yet taken on.
	Requests int `json:"requests,omitempty"`
	// Slot is its replication slot in the database, if it has one.
	Slot string `json:"slot,omitempty"`
	// HeldBack lists the selected tables that it is not capturing, by name.
	HeldBack []sources.HeldTable `json:"held_back,omitempty"`
	// NoRefills says that it cannot send its rows to one consumer alone.
	NoRefills bool `json:"no_refills,omitempty"`
	// Backlog is what its database keeps for it, or nil if that is not known.
	Backlog *sources.Backlog `json:"backlog,omitempty"`
	// Tables lists its tables, by name.
	Tables []sources.TableStats `json:"tables,omitempty"`
}

// Stats describes the engine now. It reads a few small files, so call it
// for monitoring, and not for each event.
func (e *Engine) Stats() Stats { return e.Summary().withTables(e.sources.Tables) }

// Summary is Stats without the sources' Tables. It costs the same however many there are.
func (e *Engine) Summary() Stats {
	// The consumers first, so that none is seen past the end.
	store, live, here := metastore.Store(e.dir), map[string]*delivery{}, map[string]bool{}
	consumers, err := store.ConsumersBy(func(name string) (metastore.Consumer, error) {
		if d := e.delivery(name); d != nil {
			if now, ok := d.Status(); ok {
				here[name] = true
				return now, nil
			}
		}
		return store.Consumer(name)
	})
	for _, c := range consumers {
		live[c.Name] = e.delivery(c.Name)
	}
	layout, _ := e.log.Layout()
	s := newStats(e.log, layout, e.dir, consumers, here, e.sources.Statuses())
	for i := range s.Consumers {
		if d := live[s.Consumers[i].Name]; d != nil {
			s.Consumers[i].Delivery, s.Consumers[i].EndToEnd = Latency(d.latency.Histogram()), Lag(d.lag.Histogram())
		}
	}
	s.Consumers = append(s.Consumers, e.failingWithoutCursor(live)...)
	slices.SortFunc(s.Consumers, func(a, b ConsumerStats) int { return cmp.Compare(a.Name, b.Name) })
	if err := cmp.Or(e.log.Err(), e.keeper.Full(), err); err != nil {
		s.Error = err.Error()
	}
	s.HostAlive, s.MaxDiskBytes, s.OnlineBuffer = true, e.opts.MaxDiskBytes, e.opts.OnlineBuffer
	s.Archive = e.archiveStats(layout)
	s.AppendedBytes, s.Syncs = e.log.Appended(), Latency(e.syncs.Histogram())
	return s
}

// publish shows other processes what the log's files do not tell them.
func (e *Engine) publish() error {
	host := datadir.Host{MaxDiskBytes: e.opts.MaxDiskBytes, OnlineBuffer: e.opts.OnlineBuffer, Appended: e.appended.Load(), Archive: e.publishedArchive()}
	if err := cmp.Or(e.log.Err(), e.keeper.Full()); err != nil {
		host.Error = err.Error()
	}
	if host == e.published {
		return nil
	}
	err := e.dir.PublishHost(host)
	if err == nil {
		e.published = host
	}
	return err
}

func newSourceStats(statuses []capture.Status) []SourceStats {
	all := make([]SourceStats, len(statuses))
	for i, s := range statuses {
		all[i] = SourceStats(s)
	}
	return all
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

// newStats asks the locks about all consumers but those that are delivered here.
func newStats(log wal.Readable, layout wal.Layout, dir datadir.Dir, consumers []metastore.Consumer, here map[string]bool, statuses []capture.Status) Stats {
	s := Stats{
		ID: log.ID(), Time: time.Now().UTC(),
		Oldest: Position(layout.Trimmed), Durable: Position(layout.Durable), End: Position(layout.End),
		Segments: len(layout.Segments), DiskBytes: layout.DiskBytes,
		FreeDiskBytes: -1, Consumers: make([]ConsumerStats, 0, len(consumers)), Sources: newSourceStats(statuses),
		Configs: newConfigStats(dir),
	}
	// Each reader looks for itself, since a host on a full disk may be unable to say it.
	if space, err := dir.Space(); err == nil {
		if s.FreeDiskBytes = space.Free; space.Exhausted() {
			s.Error = fmt.Sprintf("the disk is full, with %d bytes free; make room, and the log goes on by itself", space.Free)
		}
	}
	awaited := refill.Awaited(dir)
	for _, c := range consumers {
		running := here[c.Name] || dir.Locked(c.Name, datadir.Delivery)
		if running && !here[c.Name] && uint64(c.Position) < layout.End {
			c.Position = min(cursor.Handled(log, &c), s.End)
		}
		stats := ConsumerStats{
			Name: c.Name, Mode: c.Mode, Position: c.Position, LagBytes: layout.Segments.BytesAfter(uint64(c.Position)),
			Hosted: here[c.Name] || dir.Hosted(c.Name), OnlineStopped: dir.OnlineStopped(c.Name), Paused: dir.Paused(c.Name),
			Error: c.Error, LastError: c.LastError, LastErrorTime: c.LastErrorTime, GatherSeconds: c.Gathers.Seconds(),
			Events: c.Events, Retries: c.Retries, ModeChanges: c.ModeChanges, Refills: c.Refills, Records: slices.Clone(c.Records),
			Held: newTableNotes(c.Tables.Held), Reloading: newTableNotes(c.Tables.Reloading), Parked: newTableNotes(c.Tables.Parked),
			Untended: newTableNotes(c.Tables.Untended), Awaits: awaited[c.Name],
		}
		if cause := dir.Unfilled(c.Name); cause != "" {
			stats.Held = append(stats.Held, TableNote{"*", cause})
		}
		if !running {
			stats.Mode = ModeStopped // a process that dies writes no record
			if c.Fills {
				// It has nothing, and needs nothing of the log.
				stats.LagBytes, stats.Held, stats.Reloading = 0, nil, nil
			}
		} else if !c.BusySince.IsZero() {
			stats.BusySeconds = s.Time.Sub(c.BusySince).Seconds()
		}
		if stats.LagBytes > 0 {
			appended, committed := cursor.TimeAfter(log, max(c.Position, Position(layout.Local)))
			stats.LagSeconds = s.secondsSince(appended)
			stats.EndToEndSeconds = max(stats.LagSeconds, s.secondsSince(committed))
		}
		if size, by := wal.Unfetched(log, layout, uint64(c.Position)); size > 0 {
			stats.LagBytes, stats.LagSeconds = stats.LagBytes+size, max(stats.LagSeconds, s.secondsSince(by))
			stats.EndToEndSeconds = max(stats.EndToEndSeconds, stats.LagSeconds)
		}
		for i := range s.Sources {
			if src := &s.Sources[i]; c.Wrappers == nil || c.Wrappers.Steps.Takes(src.Name) {
				stats.follow(src)
			}
		}
		s.Consumers = append(s.Consumers, stats)
	}
	return s
}

func (s Stats) withTables(of func(source string) []sources.TableStats) Stats {
	for i := range s.Sources {
		src := &s.Sources[i]
		src.Tables = tally.Complete(of(src.Name), src.Phase, src.HeldBack)
	}
	return s
}

// secondsSince returns 0 for a time that is unknown, or still to come.
func (s *Stats) secondsSince(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return max(0, s.Time.Sub(t).Seconds())
}

// follow accounts for the changes that a source has yet to put into the log.
func (c *ConsumerStats) follow(src *SourceStats) {
	c.EndToEndSeconds = max(c.EndToEndSeconds, src.LagSeconds)
	c.EndToEndUnknown = c.EndToEndUnknown || src.LagUnknown && src.Phase != sources.PhaseFinished
}
