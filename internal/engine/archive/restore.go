package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/cursor"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/record"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// deposedDir keeps superseded directories that may hold the only copy of an append.
const deposedDir = "deposed"

// contents returns what a restore replaces. All else in the directory is left alone.
func contents() []string {
	return append(wal.Names(), hostFile, datadir.CopyMark, datadir.Consumers, datadir.Sources, datadir.DeadLetters)
}

// Restore makes a directory that is marked as a copy and has no archive. It has the
// log up to the last transaction that ends at or before upTo, and that end is returned.
func Restore(ctx context.Context, dir datadir.Dir, c Config, upTo event.Position) (event.Position, error) {
	if err := wal.Vet(logDir(dir)); err != nil {
		return 0, err
	}
	r, err := Connect(ctx, c)
	if err != nil {
		return 0, err
	}
	p := r.picture()
	end, s := p.End, p.state
	if upTo != event.Newest && uint64(upTo) != end {
		if end, err = r.boundary(ctx, upTo); err == nil {
			s, err = r.stateAt(ctx, end)
		}
		if err != nil {
			return 0, err
		}
	}
	lock, err := lockDir(dir)
	if err != nil {
		return 0, err
	}
	defer lock.Unlock()
	t, _, err := loadTie(dir)
	if _, statErr := dir.FS().Stat(dir.Path(identityFile)); statErr == nil && !t.Restoring || t.Archive != "" || err != nil {
		return 0, fmt.Errorf("%s: %w to restore into: it holds one already; give a new or empty directory", dir.Path(), wal.ErrNotLog)
	}
	if err := (tie{Restoring: true}).save(dir); err != nil {
		return 0, err
	}
	if err := r.restore(ctx, dir, s, p.Oldest, end); err != nil {
		return 0, err
	}
	if err := dir.MarkCopy(); err != nil {
		return 0, err
	}
	return event.Position(end), dir.Remove("", wal.TieName)
}

// boundary returns the end of the last transaction that ends at or before a position.
func (r *Reader) boundary(ctx context.Context, position event.Position) (uint64, error) {
	layout, _ := r.Log.Layout()
	position, err := cursor.Resolve(layout, position)
	if err != nil || uint64(position) == layout.Trimmed {
		return uint64(position), err
	}
	first, err := r.Fetch(ctx, uint64(position)-1, 0)
	if err != nil || len(first) == 0 {
		return layout.End, err
	}
	return cursor.Boundary(ctx, r.Log, min(first[0].Previous, uint64(position)), uint64(position))
}

// stateAt returns the directory as it was when the log ended at a position.
func (c *catalog) stateAt(ctx context.Context, position uint64) (s state, err error) {
	p := c.picture()
	var names []string // the last checkpoint that ends by then, and the next
	err = c.list(ctx, checkpoints, "", func(o bucket.Object) bool {
		by := o.Name <= checkpointName(position, math.MaxUint64)
		if by {
			names = names[:0]
		}
		names = append(names, o.Name)
		return by
	})
	var changes []change
	for _, name := range names {
		var o *object
		var more []change
		if err == nil {
			o, err = c.checkpoint(ctx, name)
		}
		if err == nil {
			more, err = c.changes(ctx, o)
		}
		changes = append(changes, more...)
	}
	if err != nil {
		return s, err
	}
	for _, e := range p.tail {
		changes = append(changes, e.changes...)
	}
	changes = slices.DeleteFunc(changes, func(c change) bool { return c.From > position })
	for i := range changes {
		if changes[i].StatesAt > position {
			changes[i].States = nil
		}
	}
	if s = s.with(changes...); !s.whole && p.Oldest == 0 {
		return state{files: p.files}, nil // within the first upload, whose frames have every state
	}
	if !s.whole || s.statesAt < p.Oldest {
		err = fmt.Errorf("%w: the archive no longer has the sources' states as of position %d; give a later one", wal.ErrTrimmed, position)
	}
	return s, err
}

// restore replaces a directory's contents by s, and the segments between two positions.
func (c *catalog) restore(ctx context.Context, dir datadir.Dir, s state, need, end uint64) error {
	states, err := c.unpackStates(s.states)
	if err != nil {
		return err
	}
	for _, name := range contents() {
		if err := removeAll(dir.FS(), dir.Path(name)); err != nil {
			return err
		}
		if err := dir.FS().SyncDir(dir.Path()); err != nil {
			return err
		}
	}
	r := wal.Restoration{Dir: logDir(dir), Archive: c, Need: need, End: end, Next: c.picture().Ceiling}
	return r.Run(ctx, func() error {
		if err := s.write(dir, end); err != nil {
			return err
		}
		db, _, _, err := metastore.Store(dir).OpenStates()
		if err != nil {
			return err
		}
		defer db.Close()
		return db.Save(states, event.Position(s.statesAt))
	})
}

func removeAll(fsys vfs.FS, path string) error {
	inside, _ := fsys.List(path) // none if it is a file, or gone
	for _, name := range inside {
		if err := removeAll(fsys, filepath.Join(path, name)); err != nil {
			return err
		}
	}
	if err := fsys.Native(func() error { return os.RemoveAll(path) }); err != nil { // with bbolt's files
		return err
	}
	return vfs.RemoveIfThere(fsys, path)
}

// setAside moves a directory's contents into a folder of it. The gate stays behind,
// so that all of the log can be read there.
func setAside(dir datadir.Dir, name string) error {
	fsys, aside := dir.FS(), dir.Path(deposedDir, name)
	if err := vfs.MkdirAll(fsys, aside); err != nil {
		return err
	}
	for _, name := range slices.DeleteFunc(contents(), func(name string) bool { return name == wal.GateName }) {
		if err := fsys.Rename(dir.Path(name), filepath.Join(aside, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return errors.Join(fsys.SyncDir(aside), fsys.SyncDir(dir.Path()))
}

// appendedAfter reports whether a host's own changes may follow a position.
func appendedAfter(dir datadir.Dir, position uint64) bool {
	v, err := wal.OpenView(logDir(dir))
	if err != nil {
		return true
	}
	defer v.Close()
	r := v.Reader(position)
	defer r.Close()
	var d record.Decoder
	for {
		span, err := r.Read(1 << 20)
		if err != nil || span.Empty() {
			return err != nil
		}
		for payload, end := span.Peek(); payload != nil; payload, end = span.Peek() {
			if _, err := d.Open(payload, span.Start, r); err != nil || d.Header.Source == "" {
				return true
			}
			span.Skip(end)
		}
	}
}
