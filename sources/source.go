package sources

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/base/retry"
)

// A Source feeds a database's changes to the log.
type Source interface {
	// Run connects, goes on from log.State and commits until ctx ends. It
	// leaves no goroutine behind.
	//
	// An error is retried with backoff, by a new call, unless it is marked
	// [Permanent]. Nil means that the source has finished for good.
	Run(ctx context.Context, log Log) error
}

// ErrHeldBack reports selected tables that are not being captured: see
// [Log.HoldBack].
var ErrHeldBack = errors.New("not every selected table is captured")

// Func adapts a function to a Source.
type Func func(ctx context.Context, log Log) error

// Run calls f.
func (f Func) Run(ctx context.Context, log Log) error { return f(ctx, log) }

// Permanent marks err as one that no retry can cure, such as a wrong password.
func Permanent(err error) error { return retry.Permanent(err) }

// State is what a source needs to go on. Keys are 1 to 1,024 bytes long. A
// commit costs only the keys that it touches.
type State map[string][]byte

// A Batch is one atomic commit. Any part may be empty.
type Batch struct {
	Changes []event.Change
	Put     State    // keys to set
	Delete  []string // keys to remove, before Put is applied
	// Handled is the ID of a Request that this commit takes on. It is then
	// never offered again, nor is any before it.
	Handled string
}

// Log is the engine as one call of Run sees it. It is safe for concurrent use.
//
// It may gain methods in any release, so only the engine can implement it. A
// wrapper embeds one, and a test opens an engine on a temporary directory.
type Log interface {
	contract.Sealed

	// Name returns the name given to Capture.
	Name() string
	// ID returns the log's identity, 32 hex digits, which a source may use to
	// name what it creates in the database.
	ID() string
	// Logger returns the engine's logger, labelled with the source.
	Logger() *slog.Logger
	// Attempt counts the calls of Run by one Capture, from 1. What is due once
	// in each Capture, as SnapshotAlways is, is not due again after a reconnect.
	Attempt() int

	// State returns a copy of the state as of the last commit. All that was
	// committed before Run was called is durable.
	State() State

	// Commit appends b as one transaction of at most 256 MiB and returns the
	// position of its end. It keeps none of b's bytes and does not wait for
	// the disk, so one commit per database transaction is cheap. It blocks
	// while the log is full. After an error, return from Run.
	Commit(ctx context.Context, b Batch) (event.Position, error)
	// Begin starts a transaction of any size. Several may be open at once.
	Begin() Tx
	// Notify appends a notice, and gives a Warning to the logger too. The engine
	// itself appends Connected and Disconnected, from what [Log.Reached] and
	// Run's return tell it.
	Notify(ctx context.Context, kind event.NoticeKind, text string) error

	// Durable returns the position up to which the log survives a power cut.
	// It follows every commit by about one sync. With an archive it is what that
	// holds, and follows by an upload or, if only the state has changed, by a third
	// of the lease.
	Durable() event.Position
	// WaitDurable waits until Durable has reached p.
	WaitDurable(ctx context.Context, p event.Position) error

	// Mark notes the present moment. Take one before asking the database
	// where its log ends, and pass it to Reached once all up to there is
	// committed. That is how WaitSource returns and how lag is measured, so do
	// it at the start, when Waiting fires, and now and then.
	Mark() Mark
	// Reached says that all the database held at m is committed.
	Reached(m Mark)
	// Waiting fires when somebody waits for a fresh Mark to be reached.
	Waiting() <-chan struct{}

	// Requests offers the operator's requests, in order. A source that takes
	// them must implement [Snapshotter]. Each is offered again to every later
	// Run until a commit names it as Handled.
	Requests() <-chan Request
	// Report publishes the source's progress. It is cheap.
	Report(p Progress)
	// ReportSnapshots publishes all the snapshots that are due or under way, in
	// place of the last list. Call it after each Report. It goes through them
	// before it returns, but not on every call while they are many.
	ReportSnapshots(due iter.Seq[TableSnapshot])
	// ReportBacklog publishes what the database keeps for this source. The figure
	// is shown for a minute, so report it more often than that.
	ReportBacklog(b Backlog)
	// WatchBacklog has the engine report what measure returns, every so often, or with
	// 0 every 15 seconds. The figure matters most while the stream stands still, so
	// that goes on after Run has returned, and measure needs a connection of its own.
	// It ends at a Permanent error, the next call, the source's removal or Close.
	WatchBacklog(every time.Duration, measure func(context.Context) (Backlog, error))

	// HoldBack says that a selected table is not being captured, while the
	// others go on. The cause gives the remedy; nil releases the table. Status
	// and readiness show it, and WaitSource returns [ErrHeldBack]. Each Run
	// starts with no table held back, and says so again before it calls Reached.
	HoldBack(table string, cause error)
	// Vet says why a commit would refuse c, such as for its size, in an error
	// that names the table, the key and the column. It is cheap, and lets a
	// source hold one table back in place of failing.
	Vet(c *event.Change) error
	// Excludes reports whether a column is kept out of the log. Its values then
	// do not count for Vet, and must stay out of the source's state.
	Excludes(table string, schema *event.Schema, column string) bool
	// UsesSlot names the replication slot by which the database keeps its log
	// for this source, so that nobody removes the source and forgets the slot.
	// Empty says that there is none any more.
	UsesSlot(name string)
	// MayReload reports whether the operator has agreed, for this Capture, to a
	// reload that [LossPolicy] would otherwise stop at.
	MayReload() bool
}

// A Tx is a transaction in the making. A small one stays in memory and a
// large one is spooled to disk. It is for one goroutine at a time. Like
// [Log], it may gain methods.
type Tx interface {
	contract.Sealed

	// Add adds changes, and keeps none of their bytes.
	Add(ctx context.Context, changes ...event.Change) error
	// Commit adds last and enters the whole into the log, as Log.Commit does.
	Commit(ctx context.Context, last Batch) (event.Position, error)
	// Abort drops the transaction. After Commit it does nothing.
	Abort()
}

// A Mark is a moment on the engine's own clock. Later marks are greater.
type Mark int64

// Phase is what a source is doing.
type Phase string

// The phases. A source reports the first two, and the engine the others.
const (
	PhaseSnapshot  Phase = "SNAPSHOT"
	PhaseStreaming Phase = "STREAMING"
	PhaseStarting  Phase = "STARTING"
	PhaseRetrying  Phase = "RETRYING"
	PhasePaused    Phase = "PAUSED" // the log is full
	PhaseFinished  Phase = "FINISHED"
	PhaseFailed    Phase = "FAILED"
	PhaseStopped   Phase = "STOPPED"
)

// Ended reports whether a source in this phase is not running.
func (p Phase) Ended() bool { return p == PhaseFinished || p == PhaseFailed || p == PhaseStopped }

// Progress is what a source shows to an operator. It holds no secret and no
// row data.
type Progress struct {
	Phase Phase `json:"phase"`
	// Place is the position in the database, for people to read.
	Place string `json:"place,omitempty"`
	// RowsDone and RowsTotal follow a snapshot. The total may be an estimate,
	// and is 0 if unknown.
	RowsDone  int64 `json:"rows_done,omitempty"`
	RowsTotal int64 `json:"rows_total,omitempty"`
}

// A HeldTable is a selected table that its source is not capturing.
type HeldTable struct {
	Table string `json:"table"`
	Cause string `json:"cause"` // with the remedy
}

func (h HeldTable) String() string { return "table " + h.Table + " is not captured: " + h.Cause }
