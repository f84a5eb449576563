package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/walrill/walrill/bucket"
)

const (
	// parallel is how many entries are fetched at a time.
	parallel = 16
	// loadTries bounds how often a load is overtaken by the writer's merging.
	loadTries = 5
)

var errOvertaken = errors.New("entries are missing, or do not follow each other")

// A state is a directory apart from its frames.
type state struct {
	whole    bool // the archive has had all of it once
	files    map[string][]byte
	states   []byte
	statesAt uint64
}

func (s state) with(changes ...change) state {
	if len(changes) == 0 {
		return s
	}
	files := map[string][]byte{}
	maps.Copy(files, s.files)
	for _, c := range changes {
		if c.Whole {
			clear(files)
			s.whole = true
		}
		maps.Copy(files, c.Files)
		if c.States != nil {
			s.states, s.statesAt = c.States, c.StatesAt
		}
	}
	maps.DeleteFunc(files, func(_ string, content []byte) bool { return content == nil })
	s.files = files
	return s
}

// A picture is the archive as of one entry. It never changes. The zero picture
// is of an empty archive.
type picture struct {
	head
	state
	tail []*object // the entries after the checkpoint
}

func (p *picture) empty() bool { return p.Seq == 0 }

// kept returns the end of what a restore would have, which is nothing before the
// first upload is complete.
func (p *picture) kept() uint64 {
	if !p.whole {
		return p.Oldest
	}
	return p.End
}

// leadsTo reports whether e is the next entry. One that was made under the name
// of a deleted one is not, or else what follows it is not.
func (p *picture) leadsTo(e *object) bool {
	return p.empty() && e.Seq == 1 || e.Seq == p.Seq+1 && e.Follows == p.Writer && e.From == p.End && e.Log == p.Log
}

func (p *picture) with(e *object) *picture {
	tail := slices.DeleteFunc(slices.Concat(p.tail, []*object{e}), func(o *object) bool { return o.Seq <= e.merged() })
	return &picture{e.head, p.state.with(e.changes...), tail}
}

// A catalog knows what an archive holds. One goroutine at a time moves it on, and
// any may read it.
type catalog struct {
	store
	now atomic.Pointer[picture]

	mu     sync.Mutex
	recent []*object // checkpoints that readers have asked for
}

func (c *catalog) picture() *picture { return c.now.Load() }

// newest returns the number of the last entry, or 0.
func (c *catalog) newest(ctx context.Context, after uint64) (seq uint64, err error) {
	err = c.list(ctx, entries, entryName(after), func(o bucket.Object) bool {
		seq, _ = number(o.Name, 0)
		return true
	})
	return seq, err
}

// load reads the newest checkpoint and the entries after it.
func (c *catalog) load(ctx context.Context) (err error) {
	for range loadTries {
		var p *picture
		if p, err = c.tryLoad(ctx); err == nil {
			c.now.Store(p)
		}
		if !errors.Is(err, bucket.ErrNotFound) && !errors.Is(err, errOvertaken) {
			return err
		}
	}
	return damaged(c.prefix+entries, fmt.Sprintf("%v; nothing but Walrill may delete objects of an archive", err))
}

func (c *catalog) tryLoad(ctx context.Context) (*picture, error) {
	seq, err := c.newest(ctx, 0)
	if err != nil {
		return nil, err
	}
	p := new(picture)
	if seq == 0 {
		if left, err := c.first(ctx, checkpoints, ""); err != nil || left != "" {
			return nil, cmp.Or(err, errOvertaken)
		}
		return p, nil
	}
	last, err := c.entry(ctx, seq)
	if err != nil {
		return nil, err
	}
	if last.Checkpoint != "" {
		if p, err = c.pictureAt(ctx, last.Checkpoint); err != nil {
			return nil, err
		}
	}
	if p.Seq >= seq {
		return nil, errOvertaken
	}
	tail, err := c.entriesBetween(ctx, p.Seq, seq)
	if err != nil {
		return nil, err
	}
	for _, e := range append(tail, last) {
		if !p.leadsTo(e) {
			return nil, errOvertaken
		}
		p = p.with(e)
	}
	return p, nil
}

// pictureAt returns the archive as of a checkpoint.
func (c *catalog) pictureAt(ctx context.Context, name string) (*picture, error) {
	o, err := c.checkpoint(ctx, name)
	if err != nil {
		return nil, err
	}
	changes, err := c.changes(ctx, o)
	return &picture{head: o.head, state: state{}.with(changes...)}, err
}

func (c *catalog) entriesBetween(ctx context.Context, after, before uint64) ([]*object, error) {
	all, errs := make([]*object, before-after-1), make([]error, parallel)
	var fetching sync.WaitGroup
	for lane := range min(parallel, len(all)) {
		fetching.Go(func() {
			for i := lane; i < len(all) && errs[lane] == nil; i += parallel {
				all[i], errs[lane] = c.entry(ctx, after+1+uint64(i))
			}
		})
	}
	fetching.Wait()
	return all, cmp.Or(errs...)
}

// advance reads the next entry, and reports whether there was one. It finds none
// either if that has been merged and deleted, which verify tells.
func (c *catalog) advance(ctx context.Context) (bool, error) {
	p := c.picture()
	e, err := c.entry(ctx, p.Seq+1)
	switch {
	case errors.Is(err, bucket.ErrNotFound):
		return false, nil
	case err != nil:
		return false, err
	case !p.leadsTo(e):
		return true, c.load(ctx)
	}
	c.now.Store(p.with(e))
	return true, nil
}

// verify reports whether the picture is of the newest entry. That is never deleted,
// so a listing finds it or a later one.
func (c *catalog) verify(ctx context.Context) (bool, error) {
	later, err := c.first(ctx, entries, entryName(c.picture().Seq))
	return err == nil && later == "", err
}
