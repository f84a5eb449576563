package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/trial"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/retention"
	"github.com/walrill/walrill/internal/engine/tally"
	"github.com/walrill/walrill/internal/engine/wake"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/wal"
)

// ErrUnknownSource reports a name that no Capture has used.
var ErrUnknownSource = errors.New("no such source")

// Status describes one source.
type Status struct {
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
	// Tables stays empty here, since it has a file of its own.
	Tables []sources.TableStats `json:"-"`
}

// A Hub is all the sources of one engine.
type Hub struct {
	log    *wal.Log
	dir    datadir.Dir
	keeper *retention.Keeper
	logger *slog.Logger
	states *states
	epoch  time.Time // of marks

	changed wake.Signal // fires when Wait may have an answer

	mu      sync.Mutex
	runners map[string]*runner // the latest of each name
	earlier []Status           // of sources that ran before Open

	removing sync.Mutex // held from seeing a removal to ending it

	tallying sync.Mutex
	tallies  map[string]*tally.Tally // of the sources that have run since Open

	publishing sync.Mutex
	published  []Status
}

// Open recovers the sources' states.
func Open(log *wal.Log, dir datadir.Dir, keeper *retention.Keeper, logger *slog.Logger) (*Hub, error) {
	states, err := openStates(log, dir)
	if err != nil {
		return nil, err
	}
	h := &Hub{log: log, dir: dir, keeper: keeper, logger: logger, states: states, epoch: time.Now(), runners: map[string]*runner{}}
	h.tallies = map[string]*tally.Tally{}
	if h.published, err = datadir.PublishedSources[Status](dir); err != nil {
		_ = datadir.PublishSources(dir, h.published) // it is only for show: start it anew
	}
	// The states say which sources there are, so one that left none, as after a
	// mistyped URL, is forgotten.
	last := halted(slices.Clone(h.published))
	for name, state := range states.current {
		s := Status{Name: name}
		if i := slices.IndexFunc(last, func(s Status) bool { return s.Name == name }); i >= 0 {
			s = last[i]
		}
		// A failure belongs to its run: a source that is never run again must not
		// show it for ever.
		if s.Error = ""; s.Phase != sources.PhaseFinished {
			s.Phase = sources.PhaseStopped
		}
		if len(state) > 0 {
			h.earlier = append(h.earlier, s)
		}
	}
	_ = h.FinishRemovals(context.Background()) // the housekeeper tries again, and reports
	return h, nil
}

// Published returns the sources as another process sees them.
func Published(dir datadir.Dir, hostAlive bool) ([]Status, error) {
	// In this order, since the host publishes before it ends a removal.
	removed, err := dir.Removals()
	if err != nil {
		return nil, err
	}
	statuses, err := datadir.PublishedSources[Status](dir)
	statuses = slices.DeleteFunc(statuses, func(s Status) bool { return slices.Contains(removed, s.Name) })
	if !hostAlive {
		statuses = halted(statuses)
	}
	return complete(dir, statuses), err
}

// halted corrects the statuses that a host left when it ended.
func halted(statuses []Status) []Status {
	for i := range statuses {
		s := &statuses[i]
		if s.Backlog = nil; s.Phase != sources.PhaseFinished && s.Phase != sources.PhaseFailed {
			s.Phase, s.LagSeconds, s.Arriving = sources.PhaseStopped, 0, 0
		}
	}
	return statuses
}

// complete adds what follows from the rest, or from the directory.
func complete(dir datadir.Dir, statuses []Status) []Status {
	for i := range statuses {
		ids, _ := dir.Requests(statuses[i].Name)
		statuses[i].Requests, statuses[i].LagUnknown = len(ids), statuses[i].Phase.Ended()
	}
	return statuses
}

// Statuses describes every source that has run in this directory, by name.
func (h *Hub) Statuses() []Status {
	h.mu.Lock()
	all := slices.DeleteFunc(slices.Clone(h.earlier), func(s Status) bool { return h.runners[s.Name] != nil })
	for _, r := range h.runners {
		all = append(all, r.snapshot())
	}
	h.mu.Unlock()
	slices.SortFunc(all, func(a, b Status) int { return cmp.Compare(a.Name, b.Name) })
	return complete(h.dir, all)
}

// Publish shows the sources to other processes.
func (h *Hub) Publish() error { return h.publish(false) }

func (h *Hub) publish(last bool) error {
	h.publishing.Lock()
	defer h.publishing.Unlock()
	h.publishTables(last)
	statuses := h.Statuses()
	if reflect.DeepEqual(statuses, h.published) {
		return nil
	}
	err := datadir.PublishSources(h.dir, statuses)
	if err == nil {
		h.published = statuses
	}
	return err
}

// Checkpoint saves the states as of the durable position.
func (h *Hub) Checkpoint() error { return h.states.checkpoint() }

// Saved returns the checkpoint's position. No segment after it may go.
func (h *Hub) Saved() uint64 { return h.states.saved.Load() }

// States returns that checkpoint, with its position.
func (h *Hub) States() (metastore.States, uint64, error) {
	states, through, err := h.states.db.Load()
	return states, uint64(through), err
}

// secure waits until a source may act on its database as if the log up to end were
// kept for good, and by this writer.
func (h *Hub) secure(ctx context.Context, end uint64) error {
	if err := h.log.WaitKept(ctx, end); err != nil {
		return err
	}
	return h.log.Admit(ctx)
}

// Close saves and closes. No source may be running.
func (h *Hub) Close() error {
	defer h.states.db.Close()
	h.mu.Lock()
	for _, r := range h.runners {
		r.meter.Stop()
	}
	h.mu.Unlock()
	return errors.Join(h.Checkpoint(), h.publish(true))
}

// Run runs a source until ctx ends, it finishes, or it fails for good. It also
// returns the failure that it was retrying, if any.
func (h *Hub) Run(ctx context.Context, name string, source sources.Source, history History) (retrying, err error) {
	lock, err := h.dir.LockSource(name)
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	r := newRunner(h, name, source, history)
	for _, last := range h.Statuses() {
		if last.Name == name {
			r.status.Slot = last.Slot // a run that never connects changes nothing there
		}
	}
	h.mu.Lock()
	before := h.runners[name]
	if h.runners[name] = r; before != nil {
		last := before.snapshot()
		r.status.Changes, r.status.Retries = last.Changes, last.Retries
	}
	h.mu.Unlock()
	if t := trial.From(ctx); t.Pending() {
		r.ask() // an idle source passes by saying that it has caught up
		defer h.forgetTrial(t, name, before)
	}
	h.changed.Fire()
	_ = h.Publish() // the housekeeper tries again, and reports
	return r.run(ctx)
}

func (h *Hub) runner(name string) *runner {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.runners[name]
}

// restartGrace is how long a waiter gives a failed source to be started again.
const restartGrace = time.Second

// Wait returns once all that a source's database holds now is logged, and the
// requests made so far are taken on.
func (h *Hub) Wait(ctx context.Context, name string) (event.Position, error) {
	began := time.Now()
	var asked *runner
	var mark sources.Mark
	bell := wake.NewBell()
	defer h.changed.Disarm(bell)
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for {
		h.changed.Arm(bell)
		if r := h.runner(name); r != nil {
			if r != asked && r.requests.allHandled() {
				asked, mark = r, r.ask()
			}
			finished, reached, failure := r.outcome()
			switch {
			case r == asked && reached >= mark, finished && time.Since(began) > restartGrace/10:
				end := h.log.Written()
				return event.Position(end), cmp.Or(h.log.WaitKept(ctx, end), r.heldBack())
			case failure != nil && time.Since(began) > restartGrace:
				return 0, failure
			}
		}
		select {
		case <-bell:
		case <-tick.C:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// Failure returns the failure that a source is retrying, or nil.
func (h *Hub) Failure(name string) error {
	if r := h.runner(name); r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.failure
	}
	return nil
}

// Request leaves a request for a source, unless it is running and refuses it.
// The source need not have started.
func (h *Hub) Request(name string, request sources.Request) error {
	r := h.runner(name)
	if err := normalize(&request); err != nil {
		return err
	}
	if r != nil {
		if err := accept(r.source, request); err != nil {
			return fmt.Errorf("source %q: %w", name, err)
		}
		defer r.requests.bell.Ring()
	}
	return datadir.PostRequest(h.dir, name, request)
}

// Post leaves a request for a source of another process.
func Post(dir datadir.Dir, name string, request sources.Request) error {
	if err := normalize(&request); err != nil {
		return err
	}
	known, err := Published(dir, true)
	if err = cmp.Or(err, find(known, name)); err != nil {
		return err
	}
	if request.Consumer != "" && slices.ContainsFunc(known, func(s Status) bool { return s.Name == name && s.NoRefills }) {
		return fmt.Errorf("source %q: %w", name, errNoRefills)
	}
	return datadir.PostRequest(dir, name, request)
}

// findPublished returns ErrUnknownSource unless the host has shown that source.
func findPublished(dir datadir.Dir, name string) error {
	known, err := Published(dir, true)
	if err != nil {
		return err
	}
	return find(known, name)
}

func find(known []Status, name string) error {
	if !slices.ContainsFunc(known, func(s Status) bool { return s.Name == name }) {
		return fmt.Errorf("%w %q; walrill status shows the names", ErrUnknownSource, name)
	}
	return nil
}
