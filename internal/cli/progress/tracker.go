package progress

import (
	"fmt"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/sources"
)

// BarEvery is how often to look at a job that has a bar, or is timed.
const BarEvery = 250 * time.Millisecond

// A Sighting is one look at a job.
type Sighting struct {
	State string // its phase or mode
	// mark changes whenever the job gets anywhere.
	mark string
	// Trouble is what holds it up if mark stands still. Empty means that it
	// may, having nothing to do.
	Trouble string
	Task    *Task
}

// A Tracker follows one job from look to look.
type Tracker struct {
	State    string // as last logged
	Reported bool   // its failure is logged
	mark     string
	since    time.Time

	changes  uint64
	furthest int64 // the most that were arriving since changes last moved

	catchingUp bool
	startedAt  walrill.Position
}

// StalledFor returns how long the job has stood still with work to do.
func (t *Tracker) StalledFor(s Sighting, now time.Time) time.Duration {
	if s.Trouble == "" || s.mark != t.mark || t.since.IsZero() {
		t.mark, t.since = s.mark, now
	}
	return now.Sub(t.since)
}

// ObserveSource looks at a source. Under once, having nothing new is trouble too.
func (t *Tracker) ObserveSource(s walrill.SourceStats, stats walrill.Stats, once bool) Sighting {
	// A transaction that keeps breaking off gets on only by coming further than before.
	if s.Changes != t.changes {
		t.changes, t.furthest = s.Changes, 0
	}
	t.furthest = max(t.furthest, s.Arriving)
	seen := Sighting{mark: fmt.Sprint(s.Changes, s.RowsDone, t.furthest), Trouble: s.Error}
	if s.Phase == sources.PhasePaused {
		// It gets on for as long as the consumers that it waits for do.
		for _, c := range stats.Consumers {
			seen.mark += fmt.Sprint(" ", c.Position, c.Events)
		}
	}
	if s.Phase == sources.PhaseSnapshot || s.Phase == sources.PhaseStreaming || s.Phase == sources.PhasePaused {
		seen.State = string(s.Phase) // the engine logs retries itself
	}
	if once && s.Error == "" {
		// A source that skips what it does not capture gets on without changes.
		seen.mark += s.Place
		switch {
		case s.Phase == sources.PhasePaused:
			seen.Trouble = "it is paused: " + stats.Error
		case s.LastError != "":
			seen.Trouble = "its last error was: " + s.LastError
		default:
			seen.Trouble = fmt.Sprintf("it has not caught up with its database; its phase is %s", s.Phase)
		}
	}
	if s.Phase == sources.PhaseSnapshot {
		seen.Task = &Task{Name: "snapshot " + s.Name, Done: s.RowsDone, Total: s.RowsTotal}
	} else if s.Arriving > 0 {
		seen.Task = &Task{Name: "large transaction " + s.Name, Done: s.Arriving}
	}
	return seen
}

// ObserveConsumer leaves a consumer that keeps failing to the engine's RetryFor.
func (t *Tracker) ObserveConsumer(c walrill.ConsumerStats, once bool) Sighting {
	seen := Sighting{mark: fmt.Sprint(c.Position)}
	if c.Mode != walrill.ModeStopped || t.State != "" { // at first it is only starting
		seen.State = string(c.Mode)
	}
	if c.Paused && c.Mode == walrill.ModeStopped {
		seen.State = "PAUSED"
	}
	switch {
	case !once || c.LagBytes == 0:
	case c.Paused:
		seen.Trouble = "an operator has paused it; see walrill consumer resume"
	case c.Error != "":
		seen.Trouble = c.Error
	case c.OnlineStopped && c.Mode != walrill.ModeBackup:
		seen.Trouble = "online delivery is stopped and no backup process runs; see walrill online start"
	case c.LagSeconds < c.GatherSeconds && c.BusySeconds == 0: // its flush is not due
	default:
		// Within one huge transaction, the position waits while the events go on.
		seen.mark += fmt.Sprint(" ", c.Events)
		seen.Trouble = "the destination does not answer"
	}

	// A bar that came and went with every burst would only flicker.
	behind := c.LagBytes > 0 && c.Mode != walrill.ModeStopped && (t.catchingUp || c.LagSeconds >= 1+c.GatherSeconds)
	if behind && (!t.catchingUp || c.Position < t.startedAt) {
		t.startedAt = c.Position
	}
	if t.catchingUp = behind && c.LagSeconds >= BarEvery.Seconds()+c.GatherSeconds; t.catchingUp {
		done := int64(c.Position - t.startedAt)
		seen.Task = &Task{Name: "catch-up " + c.Name, Done: done, Total: done + c.LagBytes, Bytes: true}
	}
	return seen
}
