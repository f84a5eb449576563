package cdcworker

import (
	"time"

	"github.com/walrill/walrill/metastore"
)

// Role is the kind of process that a worker runs in.
type Role string

// The roles.
const (
	Host     Role = "host"
	Backup   Role = "backup"
	Follower Role = "follower"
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
	now     time.Time
	lag     int64 // in bytes
	stopped bool  // by an operator
	claimed bool  // a host or a follower wants the consumer
	standby bool  // a backup process is there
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
	case m.role == Follower:
		return m.enter(metastore.Active, "the follower started", in)
	case m.role == Backup && in.claimed:
		return m.enter(metastore.Stopped, "the host asked for it back", in)
	case m.role == Backup && in.stopped:
		return m.enter(metastore.Backup, "an operator stopped online delivery", in)
	case m.role == Backup:
		return m.enter(metastore.Backup, "no host delivers", in)
	case in.stopped:
		m.handed = false
		return m.enter(metastore.Stopped, "an operator stopped online delivery", in)
	default:
		return m.stepHost(in)
	}
}

func (m machine) stepHost(in inputs) machine {
	const overflowed = "it fell further behind than OnlineBuffer"
	over := in.lag > m.buffer
	ready := in.lag <= min(m.buffer/4, caughtUp) && !in.now.Before(m.notBefore)
	handOver := over && m.overflow == ToBackup && in.standby
	if over && m.mode == metastore.Online {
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
		return m.enter(metastore.Stopped, overflowed, in)
	case m.overflow == AlwaysFiles:
		return m.enter(metastore.Background, "it always runs from files", in)
	case m.mode == metastore.Online && over:
		return m.enter(metastore.Background, overflowed, in)
	case m.mode == metastore.Stopped && wasHanded && !ready:
		return m.enter(metastore.Background, "the backup process went away", in)
	case m.mode == metastore.Stopped && in.lag > 0:
		return m.enter(metastore.Background, "it started behind", in)
	case m.mode == metastore.Online || ready:
		return m.enter(metastore.Online, "it caught up", in)
	default:
		return m.enter(metastore.Background, overflowed, in)
	}
}

func (m machine) enter(mode metastore.Mode, reason string, in inputs) machine {
	if mode != m.mode {
		m.mode, m.reason, m.since = mode, reason, in.now
	}
	return m
}
