package sourcetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// A steered source gets its requests from the test and not from the engine,
// which offers them a little after a Run has begun.
type steered struct {
	source sources.Source
	stop   context.CancelFunc // ends the Capture
	logged *[]event.Change

	mu         sync.Mutex
	cut        context.CancelFunc   // fails the present Run
	offered    chan sources.Request // to it
	unhandled  []sources.Request
	lastID     int
	stopAtRows bool // the next commit of rows is the Capture's last
	stopped    bool
	reported   []sources.TableSnapshot // in any call of ReportSnapshots
}

func (s *steered) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *steered) offer(requests ...sources.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range requests {
		s.lastID++
		r.ID, r.Action = fmt.Sprintf("%04d", s.lastID), cmp.Or(r.Action, sources.ActionStart)
		if s.unhandled = append(s.unhandled, r); s.offered != nil {
			s.offered <- r
		}
	}
}

func (s *steered) idle() (idle bool) {
	s.locked(func() { idle = len(s.unhandled) == 0 })
	return idle
}

func (s *steered) Run(ctx context.Context, log sources.Log) error {
	running, cut := context.WithCancel(ctx)
	defer cut()
	offered := make(chan sources.Request, 8) // more than a scene has waiting
	s.locked(func() {
		s.cut, s.offered = cut, offered
		for _, r := range s.unhandled {
			offered <- r
		}
	})
	err := s.source.Run(running, steeredLog{log, s, offered})
	if running.Err() != nil && ctx.Err() == nil {
		return errors.New("sourcetest: the connection was cut")
	}
	return err
}

// commit passes b on, unless the Capture is to end.
func (s *steered) commit(ctx context.Context, added []event.Change, b sources.Batch, to func(context.Context, sources.Batch) (event.Position, error)) (event.Position, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return 0, context.Canceled
	}
	handled := b.Handled
	b.Handled = ""
	end, err := to(ctx, b)
	for _, c := range b.Changes {
		added = append(added, c.Clone())
	}
	if err == nil {
		*s.logged = append(*s.logged, added...)
		s.unhandled = slices.DeleteFunc(s.unhandled, func(r sources.Request) bool { return r.ID <= handled })
	}
	if s.stopped = s.stopAtRows && anyRead(added); s.stopped {
		s.stop()
	}
	return end, err
}

func anyRead(changes []event.Change) bool {
	return slices.ContainsFunc(changes, func(c event.Change) bool { return c.Op == event.Read })
}

type steeredLog struct {
	sources.Log
	source   *steered
	requests chan sources.Request
}

func (l steeredLog) Requests() <-chan sources.Request { return l.requests }

func (l steeredLog) ReportSnapshots(due iter.Seq[sources.TableSnapshot]) {
	l.source.locked(func() { l.source.reported = slices.AppendSeq(l.source.reported, due) })
	l.Log.ReportSnapshots(due)
}

func (l steeredLog) Begin() sources.Tx { return &steeredTx{Tx: l.Log.Begin(), source: l.source} }

func (l steeredLog) Commit(ctx context.Context, b sources.Batch) (event.Position, error) {
	return l.source.commit(ctx, nil, b, l.Log.Commit)
}

type steeredTx struct {
	sources.Tx
	source *steered
	added  []event.Change
}

func (tx *steeredTx) Add(ctx context.Context, changes ...event.Change) error {
	for _, c := range changes {
		tx.added = append(tx.added, c.Clone())
	}
	return tx.Tx.Add(ctx, changes...)
}

func (tx *steeredTx) Commit(ctx context.Context, last sources.Batch) (event.Position, error) {
	return tx.source.commit(ctx, tx.added, last, tx.Tx.Commit)
}
