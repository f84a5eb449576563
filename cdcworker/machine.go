package cdcworker

import (
	"time"

	"github.com/walrill/walrill/metastore"
)

// After an overflow a consumer stays away from ONLINE for a while, which
// doubles each time that it overflows again soon.
const (
	firstDwell   = 250 * time.Millisecond
	longestDwell = 30 * time.Second
	stableOnline = time.Minute

	// caughtUp is the most lag that counts as none. A busy log never has none.
	caughtUp = 256 << 10
)

// inputs are all that a change of mode depends on.
type inputs struct {
	now       time.Time
	lag       int64 // in bytes
	stopped   bool  // online delivery, by an operator
	paused    bool  // by an operator
	dismissed bool  // by its own process
	claimed   bool  // a host or a follower wants the consumer
	standby   bool  // a backup process is there
}

// machine is the mode that a worker should be in. Stopped means that it should
// leave delivery to others. It has no clock and does no I/O.
type machine struct {
	role     Role
	overflow Overflow
	buffer   int64

	mode      metastore.Mode
	reason    string // why it entered mode
	handed    bool   // Stopped because the backup is catching up
	since     time.Time
	dwell     time.Duration
	notBefore time.Time // of the next ONLINE
}

// step returns the machine after in.
func (m machine) step(in inputs) machine {
	switch {
	case in.paused:
		m.handed = false
		return m.enter(metastore.ModeStopped, "an operator paused it", in)
	case in.dismissed:
		return m.enter(metastore.ModeStopped, "its process restarts it, or runs it no more", in)
	case m.role == RoleFollower:
		return m.enter(metastore.ModeActive, "the follower started", in)
	case m.role == RoleBackup && in.claimed:
		return m.enter(metastore.ModeStopped, "the host asked for it back", in)
	case m.role == RoleBackup && in.stopped:
		return m.enter(metastore.ModeBackup, "an operator stopped online delivery", in)
	case m.role == RoleBackup:
		return m.enter(metastore.ModeBackup, "no host delivers", in)
	case in.stopped:
		m.handed = false
		return m.enter(metastore.ModeStopped, "an operator stopped online delivery", in)
	default:
		return m.stepHost(in)
	}
}

func (m machine) stepHost(in inputs) machine {
	const overflowed = "it fell further behind than OnlineBuffer"
	over := in.lag > m.buffer
	ready := in.lag <= min(m.buffer/4, caughtUp) && !in.now.Before(m.notBefore)
	handOver := over && m.overflow == OverflowBackup && in.standby
	if over && m.mode == metastore.ModeOnline {
		if in.now.Sub(m.since) > stableOnline {
			m.dwell = 0
		}
		m.dwell = min(max(2*m.dwell, firstDwell), longestDwell)
		m.notBefore = in.now.Add(m.dwell)
	}
	wasHanded := m.handed
	m.handed = handOver || m.handed && in.standby && !ready

	switch {
	case m.handed:
		return m.enter(metastore.ModeStopped, overflowed, in)
	case m.overflow == OverflowAlwaysFiles:
		return m.enter(metastore.ModeBackground, "it always runs from files", in)
	case m.mode == metastore.ModeOnline && over:
		return m.enter(metastore.ModeBackground, overflowed, in)
	case m.mode == metastore.ModeStopped && wasHanded && !ready:
		return m.enter(metastore.ModeBackground, "the backup process went away", in)
	case m.mode == metastore.ModeStopped && in.lag > 0:
		return m.enter(metastore.ModeBackground, "it started behind", in)
	case m.mode == metastore.ModeOnline || ready:
		return m.enter(metastore.ModeOnline, "it caught up", in)
	default:
		return m.enter(metastore.ModeBackground, overflowed, in)
	}
}

// claims reports whether the worker should keep a backup away. Through a pause it
// does, so that it is the one to go on afterwards.
func (m machine) claims(in inputs) bool {
	return m.role != RoleBackup && (m.mode != metastore.ModeStopped || in.paused && (m.role == RoleFollower || !in.stopped))
}

// steady reports whether a host stays in its mode while it has no lag and is not halted.
func (m machine) steady() bool {
	return m.mode == metastore.ModeOnline || m.mode == metastore.ModeBackground && m.overflow == OverflowAlwaysFiles
}

func (m machine) enter(mode metastore.Mode, reason string, in inputs) machine {
	if mode != m.mode {
		m.mode, m.reason, m.since = mode, reason, in.now
	}
	return m
}
