package metrics

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/sources"
)

// Options adds what an engine does not know. The zero value is fine.
type Options struct {
	// DeadLetters returns how many events are set aside, by consumer name. It
	// is called at each scrape, from any goroutine. A consumer that it leaves
	// out has no such metric, and by default none has.
	DeadLetters func() map[string]int
	// MaxTables is how many tables get series of their own, up to nine each. If there
	// are more, those that are held back or in a snapshot come first, and then those
	// with the most changes. It is 100 by default, and less than 0 means none.
	MaxTables int
}

// NewCollector returns a collector of what stats returns. Pass [walrill.Engine.Stats].
func NewCollector(stats func() walrill.Stats, options Options) prometheus.Collector {
	return &collector{stats, options}
}

type collector struct {
	stats   func() walrill.Stats
	options Options
}

// Describe collects a made-up picture that has one of everything, so that no
// metric is defined in two places.
func (*collector) Describe(descs chan<- *prometheus.Desc) {
	everything := walrill.Stats{Sources: make([]walrill.SourceStats, 1), Consumers: make([]walrill.ConsumerStats, 1)}
	everything.Archive = new(walrill.ArchiveStats)
	everything.Configs = make([]walrill.ConfigStats, 1)
	everything.Sources[0].Backlog = &sources.Backlog{Unit: sources.BacklogBytes, Limit: 1}
	everything.Sources = append(everything.Sources, walrill.SourceStats{
		Backlog: &sources.Backlog{Unit: sources.BacklogRows}, Tables: []sources.TableStats{{LastChange: time.Now(), RowsDone: 1}},
	})
	collect(everything, map[string]int{"": 0}, 1, func(m prometheus.Metric) { descs <- m.Desc() })
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	var deadLetters map[string]int
	if c.options.DeadLetters != nil {
		deadLetters = c.options.DeadLetters()
	}
	collect(c.stats(), deadLetters, cmp.Or(c.options.MaxTables, defaultMaxTables), func(m prometheus.Metric) { metrics <- m })
}

func collect(s walrill.Stats, deadLetters map[string]int, maxTables int, send func(prometheus.Metric)) {
	host := scope{send: send, prefix: "walrill_"}
	host.flag("host_alive", "Whether a host has the directory open.", s.HostAlive)
	host.gauge("online_buffer_bytes", "How far an ONLINE consumer may fall behind.", float64(s.OnlineBuffer))

	log := scope{send: send, prefix: "walrill_log_"}
	log.flag("failing", "Whether appends are refused, because the log is full or has failed.", s.Error != "")
	log.counter("appended_bytes_total", "Bytes appended to the log.", s.AppendedBytes)
	log.gauge("unsynced_bytes", "Bytes appended that a power cut could still take.", float64(s.End-min(s.Durable, s.End)))
	log.gauge("disk_bytes", "The size of the log's files.", float64(s.DiskBytes))
	log.gauge("free_disk_bytes", "The room on the log's file system, or -1 if unknown.", float64(s.FreeDiskBytes))
	log.gauge("max_disk_bytes", "The cap on the log's files, or 0 for none.", float64(s.MaxDiskBytes))
	log.gauge("segments", "The number of the log's files.", float64(s.Segments))
	log.histogram("sync_seconds", "How long syncs of the log take.", s.Syncs, s.Syncs.Bound)

	if s.Archive != nil {
		collectArchive(scope{send: send, prefix: "walrill_archive_"}, s.Archive)
	}
	collectConfigs(scope{send: send, prefix: "walrill_config_"}, s.Configs)

	for _, src := range s.Sources {
		collectSource(scope{send, "walrill_source_", []string{"source"}, []string{src.Name}}, src)
	}
	collectTables(send, s, maxTables)
	for _, c := range s.Consumers {
		m := scope{send, "walrill_consumer_", []string{"consumer"}, []string{c.Name}}
		collectConsumer(m, c)
		if count, ok := deadLetters[c.Name]; ok {
			m.gauge("dead_letters", "Events that are set aside because they fail for good.", float64(count))
		}
	}
}

func collectArchive(m scope, a *walrill.ArchiveStats) {
	m.flag("failing", "Whether the archive's store is being retried, or another writer has taken over.", a.Error != "")
	m.gauge("lag_bytes", "Bytes of the log that wait for the archive.", float64(a.LagBytes))
	m.gauge("lag_seconds", "The age of the oldest change that waits for the archive.", a.LagSeconds)
	m.gauge("epoch", "The number of writers that the archive has had.", float64(a.Epoch))
	m.counter("uploads_total", "Objects made in the archive.", a.Uploads)
	m.counter("uploaded_bytes_total", "The size of those objects.", a.UploadedBytes)
	m.counter("failures_total", "Requests to the archive's store that failed.", a.Failures)
}

func collectSource(m scope, s walrill.SourceStats) {
	for _, phase := range []sources.Phase{
		sources.PhaseStarting, sources.PhaseSnapshot, sources.PhaseStreaming, sources.PhaseRetrying,
		sources.PhasePaused, sources.PhaseFinished, sources.PhaseFailed, sources.PhaseStopped,
	} {
		m.with("phase", string(phase)).flag("phase", "1 for the source's phase, and 0 for the others.", s.Phase == phase)
	}
	m.flag("failing", "Whether the source is being retried, or has stopped on an error.", s.Error != "")
	m.counter("changes_total", "Changes captured.", s.Changes)
	m.counter("retries_total", "Failures that were retried.", s.Retries)
	if s.LagUnknown {
		s.LagSeconds = math.NaN()
	}
	m.gauge("lag_seconds", "How far the source is known to be behind its database; NaN while it is not running.", s.LagSeconds)
	m.gauge("tables_held_back", "Selected tables that the source is not capturing.", float64(len(s.HeldBack)))
	m.gauge("snapshot_rows_done", "Rows that the snapshot has read.", float64(s.RowsDone))
	m.gauge("snapshot_rows_expected", "Rows that the snapshot will read: perhaps an estimate, and 0 if unknown.", float64(s.RowsTotal))
	m.gauge("snapshot_requests", "Snapshot requests that the source has not yet taken on.", float64(s.Requests))
	collectTableStates(m, s.Tables)
	switch b := s.Backlog; {
	case b == nil:
	case b.Unit == sources.BacklogRows:
		m.gauge("backlog_rows", "Rows that the database keeps for the source, in a table of changes.", float64(b.Size))
	case b.Unit == sources.BacklogBytes:
		m.gauge("backlog_bytes", "Bytes of WAL or binlog that the database has to keep for the source.", float64(b.Size))
		if b.Limit > 0 {
			m.gauge("backlog_limit_bytes", "The backlog past which the database may let go of it.", float64(b.Limit))
		}
	}
}

func collectConsumer(m scope, c walrill.ConsumerStats) {
	for _, mode := range []walrill.Mode{walrill.ModeOnline, walrill.ModeBackground, walrill.ModeBackup, walrill.ModeActive, walrill.ModeStopped} {
		m.with("mode", string(mode)).flag("mode", "1 for the consumer's mode, and 0 for the others.", c.Mode == mode)
	}
	var buffered int64
	if c.Mode == walrill.ModeOnline {
		buffered = c.LagBytes
	}
	m.counter("mode_changes_total", "Changes of mode.", c.ModeChanges)
	m.flag("online_stopped", "Whether an operator has stopped online delivery.", c.OnlineStopped)
	m.flag("paused", "Whether an operator has paused the consumer.", c.Paused)
	m.flag("failing", "Whether the consumer is being retried, or has stopped on an error.", c.Error != "")
	m.counter("events_total", "Events delivered.", c.Events)
	m.counter("retries_total", "Failures that were retried.", c.Retries)
	m.gauge("lag_bytes", "Bytes of the log that the consumer has not handled.", float64(c.LagBytes))
	m.gauge("lag_seconds", "The age of the oldest change that the consumer has not handled.", c.LagSeconds)
	if c.EndToEndUnknown {
		c.EndToEndSeconds = math.NaN()
	}
	m.gauge("end_to_end_lag_seconds", "How far the destination is behind the databases; NaN while a source is not running.", c.EndToEndSeconds)
	m.gauge("gather_seconds", "How long the destination may gather events before it commits them.", c.GatherSeconds)
	m.gauge("buffer_bytes", "How much of the online buffer the consumer uses.", float64(buffered))
	m.gauge("busy_seconds", "How long the call now in flight has been running.", c.BusySeconds)
	m.gauge("tables_held", "Tables that the destination does not keep up to date until somebody acts.", float64(len(c.Held)))
	m.gauge("tables_reloading", "Tables that show their old rows until the new ones are all there.", float64(len(c.Reloading)))
	m.gauge("tables_parked", "Tables and columns that were dropped at the source, and are kept aside.", float64(len(c.Parked)))
	m.gauge("tables_untended", "Tables that are up to date, but whose compaction or cleanup has failed.", float64(len(c.Untended)))
	m.histogram("delivery_seconds", "Time from a batch's first append to the end of its delivery.", c.Delivery, c.Delivery.Bound)
	m.histogram("end_to_end_seconds", "Time from the source's commit to the destination's.", walrill.Latency(c.EndToEnd), c.EndToEnd.Bound)
}

// A scope sends metrics that share a prefix and labels.
type scope struct {
	send           func(prometheus.Metric)
	prefix         string
	labels, values []string
}

func (s scope) with(label, value string) scope {
	s.labels, s.values = append(slices.Clip(s.labels), label), append(slices.Clip(s.values), value)
	return s
}

func (s scope) desc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(s.prefix+name, help, s.labels, nil)
}

// checked turns a failure to make a metric into a failure of the scrape. The
// library must not panic in its host.
func (s scope) checked(desc *prometheus.Desc, m prometheus.Metric, err error) {
	if err != nil {
		m = prometheus.NewInvalidMetric(desc, err)
	}
	s.send(m)
}

func (s scope) value(name, help string, kind prometheus.ValueType, v float64) {
	desc := s.desc(name, help)
	m, err := prometheus.NewConstMetric(desc, kind, v, s.values...)
	s.checked(desc, m, err)
}

func (s scope) gauge(name, help string, v float64) { s.value(name, help, prometheus.GaugeValue, v) }

func (s scope) counter(name, help string, v uint64) {
	s.value(name, help, prometheus.CounterValue, float64(v))
}

func (s scope) flag(name, help string, on bool) {
	var v float64
	if on {
		v = 1
	}
	s.gauge(name, help, v)
}

func (s scope) histogram(name, help string, l walrill.Latency, bound func(int) time.Duration) {
	buckets := make(map[float64]uint64, len(l.Buckets))
	var total uint64
	for i, n := range l.Buckets {
		total += n
		buckets[bound(i).Seconds()] = total
	}
	desc := s.desc(name, help)
	// The counts are not read in one instant, and +Inf must hold all others.
	m, err := prometheus.NewConstHistogram(desc, max(l.Count, total), l.Sum.Seconds(), buckets, s.values...)
	s.checked(desc, m, err)
}
