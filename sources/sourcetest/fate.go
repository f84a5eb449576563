package sourcetest

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

var errDead = errors.New("sourcetest: the host has died")

// A fate says how a life ends. The zero fate never strikes.
type fate struct {
	// Commit is the first commit, counted from 1, that the log does not keep.
	Commit int
	// Lost is how many commits from there on seem to succeed, as those do
	// that a power cut takes before they are durable.
	Lost int
}

// A mortal is a source whose log meets a fate.
type mortal struct {
	source sources.Source
	fate   fate
	doomed func() // the first commit has been lost
	die    func() // the last has
	report func(sources.Phase)

	mu      sync.Mutex
	commits int
	kept    event.Position // the end of the last commit that the log keeps
	state   sources.State  // with the lost commits; nil before the first
}

// Run runs the source until its fate has begun.
func (m *mortal) Run(ctx context.Context, log sources.Log) error {
	var err error
	if _, lost := m.horizon(); !lost {
		err = m.source.Run(ctx, mortalLog{log, m})
	}
	if _, lost := m.horizon(); lost {
		// A new Run would be promised that the lost commits are durable.
		m.die()
		<-ctx.Done()
		return ctx.Err()
	}
	return err
}

// Accept asks the source.
func (m *mortal) Accept(r sources.Request) error {
	if s, ok := m.source.(sources.Snapshotter); ok {
		return s.Accept(r)
	}
	return errors.New("the source is no Snapshotter")
}

// horizon returns how far the log is real, and whether more seems to follow.
func (m *mortal) horizon() (kept event.Position, lost bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.kept, m.state != nil
}

// A mortalLog is the log of one Run of a mortal.
type mortalLog struct {
	sources.Log
	*mortal
}

func (l mortalLog) Commit(ctx context.Context, b sources.Batch) (event.Position, error) {
	return l.commit(b, func() (event.Position, error) { return l.Log.Commit(ctx, b) })
}

func (l mortalLog) commit(b sources.Batch, write func() (event.Position, error)) (event.Position, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.commits++; l.fate.Commit == 0 || l.commits < l.fate.Commit {
		p, err := write()
		l.kept = max(l.kept, p)
		return p, err
	}
	if l.state == nil {
		l.state = sources.State{}
		maps.Copy(l.state, l.Log.State())
		l.kept = max(l.kept, l.Log.Durable())
		l.doomed()
	}
	lost := l.commits - l.fate.Commit + 1
	if lost > l.fate.Lost {
		l.die()
		return 0, errDead
	}
	for _, key := range b.Delete {
		delete(l.state, key)
	}
	for key, value := range b.Put {
		l.state[key] = append([]byte{}, value...)
	}
	return l.kept + event.Position(lost), nil
}

func (l mortalLog) Begin() sources.Tx { return mortalTx{l.Log.Begin(), l} }

func (l mortalLog) State() sources.State {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state != nil {
		return maps.Clone(l.state)
	}
	return l.Log.State()
}

func (l mortalLog) Durable() event.Position {
	durable := l.Log.Durable()
	if kept, lost := l.horizon(); lost {
		return min(durable, kept)
	}
	return durable
}

func (l mortalLog) WaitDurable(ctx context.Context, p event.Position) error {
	if kept, lost := l.horizon(); lost && p > kept {
		l.die()
		return errDead
	}
	return l.Log.WaitDurable(ctx, p)
}

func (l mortalLog) Reached(m sources.Mark) {
	if _, lost := l.horizon(); !lost {
		l.Log.Reached(m)
	}
}

func (l mortalLog) Report(p sources.Progress) {
	l.report(p.Phase)
	l.Log.Report(p)
}

type mortalTx struct {
	sources.Tx
	log mortalLog
}

func (tx mortalTx) Commit(ctx context.Context, last sources.Batch) (event.Position, error) {
	defer tx.Abort()
	return tx.log.commit(last, func() (event.Position, error) { return tx.Tx.Commit(ctx, last) })
}
