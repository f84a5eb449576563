package archive

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/wal"
)

// recentCheckpoints is how many heads are kept for readers of history.
const recentCheckpoints = 4

// Identity implements wal.Archive.
func (c *catalog) Identity() []byte { return c.picture().files[identityFile] }

// Oldest implements wal.Archive.
func (c *catalog) Oldest() uint64 { return c.picture().Oldest }

// Fetch implements wal.Archive.
func (c *catalog) Fetch(ctx context.Context, position uint64, size int) ([]wal.Stretch, error) {
	o, pieces, err := c.locate(ctx, position)
	var stretches []wal.Stretch
	if len(pieces) > 0 {
		stretches, err = c.fetch(ctx, o, pieces, size)
	}
	if errors.Is(err, bucket.ErrNotFound) {
		err = c.explainLoss(ctx, position, err)
	}
	return stretches, err
}

// locate returns the pieces of one object, from the first that ends after position.
func (c *catalog) locate(ctx context.Context, position uint64) (*object, []piece, error) {
	for p := c.picture(); position < p.End; {
		var o *object
		if position >= p.tail[0].From {
			o = p.tail[sort.Search(len(p.tail), func(i int) bool { return p.tail[i].End > position })]
		} else {
			var err error
			if o, err = c.checkpointAfter(ctx, position); err != nil {
				return nil, nil, err
			}
		}
		if i := sort.Search(len(o.Pieces), func(i int) bool { return o.Pieces[i].End > position }); i < len(o.Pieces) {
			return o, o.Pieces[i:], nil
		}
		position = o.End // a gap
	}
	return nil, nil, nil
}

// checkpointAfter returns one that has the frames just after position. One that no
// entry names will do, since its writer merged only what was in the chain.
func (c *catalog) checkpointAfter(ctx context.Context, position uint64) (*object, error) {
	if o := c.recall(func(o *object) bool { return o.From <= position && position < o.End }); o != nil {
		return o, nil
	}
	name, err := c.first(ctx, checkpoints, checkpointName(position, math.MaxUint64))
	if err != nil {
		return nil, err
	}
	if name != "" {
		if o, err := c.checkpoint(ctx, name); err != nil || o.From <= position {
			return o, err
		}
	}
	return nil, fmt.Errorf("a checkpoint: %w", bucket.ErrNotFound)
}

func (c *catalog) recall(wanted func(*object) bool) *object {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.recent, wanted); i >= 0 {
		return c.recent[i]
	}
	return nil
}

func (c *catalog) checkpoint(ctx context.Context, name string) (*object, error) {
	if o := c.recall(func(o *object) bool { return o.name == name }); o != nil {
		return o, nil
	}
	o, err := c.open(ctx, name, likelyHead)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent = slices.Insert(c.recent[:min(len(c.recent), recentCheckpoints-1)], 0, o)
	return o, nil
}

// fetch reads the first of o's pieces, and for up to size bytes those beside it.
func (c *catalog) fetch(ctx context.Context, o *object, pieces []piece, size int) ([]wal.Stretch, error) {
	first, span, n := pieces[0], pieces[0].block, 1
	for ; n < len(pieces); n++ {
		p := pieces[n]
		if size -= int(p.End - p.From); size < 0 || p.Object != first.Object || p.Offset != span.Offset+span.Size {
			break
		}
		span.Size += p.Size
	}
	if first.Object != "" {
		o = &object{name: first.Object}
	}
	blocks, err := c.read(ctx, o, span)
	if err != nil {
		return nil, err
	}
	stretches := make([]wal.Stretch, n)
	for i, p := range pieces[:n] {
		frames, err := c.expand(o.name, blocks[p.Offset-span.Offset:][:p.Size])
		if err != nil {
			return nil, err
		}
		if uint64(len(frames)) != p.End-p.From {
			return nil, damaged(o.name, "a block has the wrong size")
		}
		stretches[i] = wal.Stretch{Segment: p.Segment, From: p.From, Frames: frames}
	}
	return stretches, nil
}

// explainLoss tells what has expired from what somebody has deleted.
func (c *catalog) explainLoss(ctx context.Context, position uint64, cause error) error {
	fresh := catalog{store: c.store}
	if err := fresh.load(ctx); err != nil {
		return err
	}
	if oldest := fresh.Oldest(); position < oldest {
		return fmt.Errorf("%w: asked for what follows %d, but the archive now starts after %d", wal.ErrTrimmed, position, oldest)
	}
	return damaged(fmt.Sprint("for position ", position), cause.Error()+"; nothing but Walrill may delete objects of an archive")
}

// Before implements wal.Archive.
func (c *catalog) Before(ctx context.Context, t time.Time) (uint64, error) {
	p := c.picture()
	for _, e := range slices.Backward(p.tail) {
		if e.Time.Before(t) {
			return e.End, nil
		}
	}
	var names []string
	err := c.list(ctx, checkpoints, "", func(o bucket.Object) bool {
		names = append(names, o.Name)
		return true
	})
	if err != nil {
		return 0, err
	}
	o, err := c.lastOf(ctx, names, func(o *object) bool { return o.Time.Before(t) })
	if o == nil {
		return p.Oldest, err
	}
	return max(o.End, p.Oldest), nil
}

// Between implements wal.Archive.
func (c *catalog) Between(from, to uint64) (size int64, by time.Time) {
	p := c.picture()
	size = int64(to - from)
	for _, skip := range p.Skips {
		if first, last := max(from, skip[0]), min(to, skip[1]); first < last {
			size -= int64(last - first)
		}
	}
	if o := c.recall(func(o *object) bool { return o.From <= from && from < o.End }); o != nil && from < p.tail[0].From {
		return size, o.Time
	}
	if i := slices.IndexFunc(p.tail, func(e *object) bool { return e.End > from }); i >= 0 {
		by = p.tail[i].Time
	}
	return size, by
}

// lastOf returns the last of some checkpoints that is early, or nil.
func (c *catalog) lastOf(ctx context.Context, names []string, early func(*object) bool) (last *object, err error) {
	sort.Search(len(names), func(i int) bool {
		o, failure := c.checkpoint(ctx, names[i])
		switch {
		case errors.Is(failure, bucket.ErrNotFound): // it has expired
			return false
		case failure != nil:
			err = failure
		case early(o):
			last = o
			return false
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	return last, nil
}
