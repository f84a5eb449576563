package archive

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/wal"
)

// Tidying deletes nothing until an entry in the chain has said that it may. That
// stays true whoever the writer is, so a deposed one can do no harm by going on.

// tidied is what tidying has for the next entry to say.
type tidied struct {
	checkpoint    string
	swept, oldest uint64
}

func (t tidied) say(h *head) {
	if t.checkpoint != "" && t.checkpoint != h.Checkpoint {
		h.Checkpoint, h.Merged = t.checkpoint, h.Time
	}
	h.Swept, h.Oldest = max(h.Swept, t.swept), max(h.Oldest, t.oldest)
}

func (l *lease) note(change func(*tidied)) tidied {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.tidied)
	return l.tidied
}

// tidy merges, sweeps and expires until the lease ends.
func (l *lease) tidy() {
	var sweeping *picture // whose checkpoint is the next to be swept up to
	var expired *picture  // as of which that was last done
	for failing := false; ; {
		err := l.merge(l.ctx, &l.writing)
		p := l.picture()
		if sweeping == nil {
			sweeping = p
		}
		// A reader that finds no next entry for a lease's term asks whether it was deleted.
		if err == nil && time.Since(sweeping.Merged).Abs() >= l.Lease {
			err, sweeping = l.sweep(sweeping.merged()), nil
		}
		if err == nil && (expired == nil || expired.Checkpoint != p.Checkpoint || expired.Oldest != p.Oldest) {
			if err = l.expire(p); err == nil {
				expired = p
			}
		}
		if err != nil && !failing && l.ctx.Err() == nil {
			l.Logger.Warn("cannot tidy the archive; trying again", "error", err)
		}
		pause := min(l.Interval, l.Lease/3)
		if failing = err != nil; failing {
			pause = l.Lease
		}
		if retry.Sleep(l.ctx, pause) != nil {
			return
		}
	}
}

// merge makes a checkpoint of the entries since the last, if they are many or large.
func (l *lease) merge(ctx context.Context, s *store) error {
	p, size := l.picture(), 0
	for _, e := range p.tail {
		size += len(e.blocks)
	}
	unnamed := l.note(func(*tidied) {}).checkpoint
	if unnamed != "" && unnamed != p.Checkpoint || len(p.tail) < l.Limits.MergeEntries && size < l.Limits.ObjectBytes {
		return nil
	}
	o := &object{head: p.head, name: checkpointName(p.End, p.Seq)}
	o.From, o.Pieces, o.Changes = p.tail[0].From, nil, block{}
	if err := l.coalesce(ctx, o, p.tail); err != nil {
		return err
	}
	for _, e := range p.tail {
		o.changes = append(o.changes, e.changes...)
	}
	if p.whole {
		o.changes = append(o.changes, change{From: p.End, Whole: true, Files: p.files, States: p.states, StatesAt: p.statesAt})
	}
	if err := s.put(ctx, o.name, l.encode(o)); err != nil {
		return err
	}
	l.note(func(t *tidied) { t.checkpoint = o.name })
	return nil
}

// coalesce gives o the pieces of some entries, with their small ones joined.
func (l *lease) coalesce(ctx context.Context, o *object, entries []*object) error {
	var run wal.Stretch
	flush := func() {
		if len(run.Frames) > 0 {
			o.Pieces = append(o.Pieces, l.piece(&o.blocks, &run))
			run.Frames = run.Frames[:0]
		}
	}
	for _, e := range entries {
		for i, p := range e.Pieces {
			if p.Object != "" {
				flush()
				o.Pieces = append(o.Pieces, p)
				continue
			}
			one, err := l.fetch(ctx, e, e.Pieces[i:i+1], 0)
			if err != nil {
				return err
			}
			if p.Segment != run.Segment || p.From != run.End() || len(run.Frames)+len(one[0].Frames) > l.Limits.PieceBytes {
				flush()
			}
			if len(run.Frames) == 0 {
				run.Segment, run.From = p.Segment, p.From
			}
			run.Frames = append(run.Frames, one[0].Frames...)
		}
	}
	flush()
	return nil
}

// sweep deletes the entries up to a number, except the fences.
func (l *lease) sweep(upTo uint64) error {
	for seq := max(l.picture().Swept, l.note(func(*tidied) {}).swept) + 1; seq <= upTo; seq++ {
		keep := false
		if seq <= l.claim {
			e, err := l.writing.open(l.ctx, entryName(seq), likelyHead)
			if err != nil && l.ctx.Err() != nil {
				return err
			}
			keep = err != nil || e.Fence // what cannot be read may be one
		}
		if !keep {
			if err := l.writing.delete(l.ctx, entryName(seq)); err != nil {
				return err
			}
		}
		l.note(func(t *tidied) { t.swept = seq })
	}
	return nil
}

// expire deletes what lies before p's oldest position, and chooses the next.
func (l *lease) expire(p *picture) error {
	if p.Checkpoint == "" {
		return nil
	}
	var old, doomed []string
	previous := uint64(math.MaxUint64)
	err := l.writing.list(l.ctx, checkpoints, "", func(o bucket.Object) bool {
		end, _ := number(o.Name, 0)
		switch aged := time.Since(o.Created) >= l.RetainFor; {
		case o.Name > p.Checkpoint || !aged && (end > p.Oldest || end == 0):
			return false
		case o.Name < p.Checkpoint && (end <= p.Oldest || end == previous): // or it has no frames
			doomed = append(doomed, o.Name)
		case aged:
			old = append(old, o.Name)
		}
		previous = end
		return true
	})
	if err == nil && p.Oldest > 0 {
		err = l.writing.list(l.ctx, data, "", func(o bucket.Object) bool {
			end, _ := number(o.Name, 0)
			if end <= p.Oldest {
				doomed = append(doomed, o.Name)
			}
			return end <= p.Oldest
		})
	}
	for _, name := range doomed {
		if err == nil {
			err = l.writing.delete(l.ctx, name)
		}
	}
	if err != nil {
		return err
	}
	return l.raiseOldest(p, old)
}

// raiseOldest keeps what a restore as of one of some old checkpoints needs: the last
// that every consumer has passed.
func (l *lease) raiseOldest(p *picture, old []string) error {
	hold, err := p.hold()
	if err != nil {
		return err
	}
	o, err := l.lastOf(l.ctx, old, func(o *object) bool { return o.StatesAt <= hold })
	if o == nil || o.StatesAt <= p.Oldest {
		return err
	}
	_, pieces, err := l.locate(l.ctx, o.StatesAt-1)
	if len(pieces) > 0 && pieces[0].Previous < o.StatesAt {
		l.note(func(t *tidied) { t.oldest = max(t.oldest, pieces[0].Previous) })
	}
	if errors.Is(err, bucket.ErrNotFound) {
		err = l.explainLoss(l.ctx, o.StatesAt-1, err)
	}
	return err
}
