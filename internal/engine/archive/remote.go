package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/wal"
)

// A Reader reads an archive from any machine. It holds nothing open.
type Reader struct {
	*catalog
	// Log ends where the archive did at Connect, unless Watch runs.
	Log *wal.Remote

	mu   sync.Mutex
	gate wal.Gate
}

// Connect returns a reader of the archive, or wal.ErrNotLog.
func Connect(ctx context.Context, c Config) (*Reader, error) {
	r := &Reader{catalog: &catalog{store: newStore(c)}}
	if err := r.load(ctx); err != nil {
		return nil, err
	}
	p := r.picture()
	switch {
	case p.empty():
		return nil, fmt.Errorf("%s: %w: the archive is empty; check the address", r.Bucket, wal.ErrNotLog)
	case !p.whole:
		return nil, errIncomplete(r.store)
	}
	r.gate = wal.Gate{Kept: p.End, Shown: p.End}
	var err error
	r.Log, err = wal.NewRemote(r.catalog, r.gate)
	return r, err
}

// Status describes the archive as the reader last saw it, without counters.
func (r *Reader) Status() Status {
	p := r.picture()
	return Status{Epoch: p.Epoch, Oldest: p.Oldest, End: p.End}
}

func (r *Reader) moveGate(change func(*wal.Gate)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.gate)
	r.Log.SetGate(r.gate)
}

// Watch has Log grow with the archive, until stop is called.
func (r *Reader) Watch() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		if err := r.watch(ctx); ctx.Err() == nil {
			r.Log.Fail(err)
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

func (r *Reader) watch(ctx context.Context) error {
	for sure, failing := time.Now(), false; ; {
		was := r.picture()
		moved, err := r.advance(ctx)
		if err == nil && !moved && time.Since(sure) > was.Lease {
			var current bool
			if current, err = r.verify(ctx); err == nil && !current {
				err = r.load(ctx)
			}
			moved = err == nil
		}
		switch p := r.picture(); {
		case err != nil && !errors.Is(err, wal.ErrUnavailable):
			return err
		case p.Log != was.Log || p.End < was.End:
			return fmt.Errorf("%s: %w any more, or another one: it was removed while in use; start again", r.Bucket, wal.ErrNotLog)
		case err != nil && !failing:
			r.Logger.Warn("cannot read the archive; retrying", "error", err)
		case p.End > was.End:
			r.moveGate(func(g *wal.Gate) { g.Kept, g.Shown = p.End, p.End })
		}
		if failing = err != nil; moved && !failing {
			sure = time.Now()
		} else if err := retry.Sleep(ctx, r.Interval/4); err != nil {
			return err
		}
	}
}

// Follow runs deliver as the one deliverer of a consumer that has no directory. It
// gives it a temporary one, whose files are kept in a chain of the consumer's own.
func Follow(ctx context.Context, c Config, name string, deliver func(context.Context, datadir.Dir, *wal.Remote) error) (err error) {
	r, err := Connect(ctx, c)
	if err != nil {
		return err
	}
	if _, hosted := r.picture().files[datadir.Consumers+"/"+name+cursorSuffix]; hosted {
		return fmt.Errorf("consumer %q is %w, or has its cursor, in the writer's directory; remove it there, or use another name", name, datadir.ErrBusy)
	}
	f, err := r.newFollower(ctx, name)
	if err != nil {
		return err
	}
	path, err := os.MkdirTemp("", "walrill-follow-")
	if err == nil {
		defer os.RemoveAll(path)
		f.files.dir = datadir.At(vfs.OS{}, path)
		err = r.load(ctx) // its last deliverer may have got further meanwhile
	}
	if err == nil {
		err = f.picture().write(f.files.dir, r.picture().End)
	}
	if err != nil {
		_ = f.release() // else it lapses
		return err
	}
	r.moveGate(func(g *wal.Gate) { g.Kept, g.Shown = r.picture().End, r.picture().End })
	defer r.Watch()()
	return f.reword(f.run(ctx, deliver))
}

// A reworded error has another text.
type reworded struct {
	error
	text string
}

func (r reworded) Error() string { return r.text }
func (r reworded) Unwrap() error { return r.error }

// reword replaces a remedy whose commands name the temporary directory.
func (f *follower) reword(err error) error {
	if err == nil {
		return nil
	}
	cause, remedy, _ := strings.Cut(err.Error(), "\n")
	if !strings.Contains(remedy, f.files.dir.Path()) {
		return err
	}
	cause, _, _ = strings.Cut(cause, ". Or have")
	return reworded{err, fmt.Sprintf("%s\nA follower with no directory starts afresh under another name, or once %s is deleted from %s.", cause, f.prefix, f.Bucket)}
}

// A follower is the lease on a consumer's chain.
type follower struct {
	*lease
	reader *Reader
	name   string
	files  scanner
}

func (r *Reader) newFollower(ctx context.Context, name string) (*follower, error) {
	if err := r.probe(ctx); err != nil {
		return nil, err
	}
	own := r.store
	own.prefix, own.RetainFor = followers+name+"/", 0
	c := contender{
		catalog: &catalog{store: own},
		vet: func(p *picture) (bool, error) {
			if !p.empty() && p.Log != r.Log.ID() {
				return false, fmt.Errorf("%w: %s in %s is left from another log; delete it, or use another name", event.ErrBadCursor, own.prefix, r.Bucket)
			}
			return false, nil
		},
		prepare: func(_ *picture, claim *object) error {
			claim.Log = r.Log.ID()
			return nil
		},
	}
	l, err := c.acquire(ctx)
	if errors.Is(err, ErrBusy) {
		err = errFollowed(name)
	}
	return &follower{lease: l, reader: r, name: name}, err
}

func errFollowed(name string) error {
	return fmt.Errorf("consumer %q is %w on this archive; stop that follower, or use another name", name, datadir.ErrBusy)
}

func (f *follower) run(ctx context.Context, deliver func(context.Context, datadir.Dir, *wal.Remote) error) error {
	renewed := func() { f.reader.moveGate(func(g *wal.Gate) { g.Until = f.until() }) }
	f.hooks.Store(&hooks{before: func(*head) {}, after: renewed})
	renewed()
	delivering, lose := context.WithCancel(ctx)
	defer lose()
	closing := make(chan struct{})
	var saving sync.WaitGroup
	f.running.Go(f.tidy)
	saving.Go(func() {
		f.pace(f.reader.Log.Calls(), closing, func() {
			if err := f.round(false); err != nil {
				f.stop(err)
			}
		})
		f.reader.moveGate(func(g *wal.Gate) { g.Until = time.Time{} })
		lose()
	})
	err := deliver(delivering, f.files.dir, f.reader.Log)
	lost := context.Cause(f.ctx)
	close(closing)
	endErr := f.end(closePatience, func() error {
		saving.Wait()
		return f.round(true)
	})
	if errors.Is(cmp.Or(lost, endErr), ErrDeposed) {
		return errFollowed(f.name)
	}
	if lost != nil || endErr == nil {
		return cmp.Or(lost, err)
	}
	return errors.Join(err, endErr)
}

func (f *follower) round(last bool) error {
	began := time.Now()
	if err := f.files.scan(); err != nil {
		return err
	}
	if c, urgent, done := f.files.change(nil); last || urgent || !began.Before(f.due()) {
		if err := f.append(&object{changes: []change{c}}, func(h *head) { h.Released = last }); err != nil {
			return err
		}
		done()
	}
	f.reader.moveGate(func(g *wal.Gate) { g.Scanned = began })
	return nil
}
