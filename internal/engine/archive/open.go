package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/format"
	"github.com/walrill/walrill/wal"
)

const (
	tieMagic format.Magic = "WALRTIE\n"
	// maxWriters bounds the claims that a tie remembers. One may still be on its way.
	maxWriters = 8
)

// A tie is what a directory knows of its archive.
type tie struct {
	// Archive is where that was, once a claim has succeeded.
	Archive string `json:"archive,omitempty"`
	// Writers are the latest claims that were tried from Path.
	Path    string   `json:"path,omitempty"`
	Writers []string `json:"writers,omitempty"`
	// Restoring says that the rest of the directory is to be replaced. It is moved
	// to Aside first, if that is set.
	Restoring bool   `json:"restoring,omitempty"`
	Aside     string `json:"aside,omitempty"`
}

func loadTie(dir datadir.Dir) (t tie, found bool, err error) {
	t, err = format.Load[tie](dir.FS(), dir.Path(wal.TieName), tieMagic)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return t, false, nil
	}
	return t, true, err
}

func (t tie) save(dir datadir.Dir) error {
	return format.Save(dir.FS(), dir.Path(wal.TieName), tieMagic, t)
}

func logDir(dir datadir.Dir) wal.Dir { return wal.At(dir.FS(), dir.Path()) }

// RefuseTied returns ErrWrong for a directory that has an archive. To run without
// it would let sources and targets get ahead of what a standby restores.
func RefuseTied(dir datadir.Dir) error {
	t, found, err := loadTie(dir)
	switch {
	case err != nil || !found:
		return err
	case t.Restoring:
		return fmt.Errorf("%w: %s was being restored from an archive; give that archive again, or use an empty directory", ErrWrong, dir.Path())
	case t.Archive != "":
		return fmt.Errorf("%w: %s has the archive %s, and none was given; give it or, to leave it for good, stop its standbys and delete %s",
			ErrWrong, dir.Path(), t.Archive, dir.Path(wal.TieName))
	}
	return nil
}

// Open makes a directory the archive's writer, restores it if need be, and passes
// start the Writer. If start fails it must have closed that. A standby waits for a
// live writer and through outages.
func Open(ctx context.Context, dir datadir.Dir, c Config, standby bool, start func(*Writer) error) error {
	if err := wal.Vet(logDir(dir)); err != nil {
		return err
	}
	s, probed := newStore(c), false
	for told := false; ; told = true {
		var err error
		if !probed {
			err = s.probe(ctx)
			probed = err == nil
		}
		if probed {
			err = (&opener{dir: dir, catalog: &catalog{store: s}}).open(ctx, standby, start)
		}
		if !standby || ctx.Err() != nil || !errors.Is(err, wal.ErrUnavailable) && !errors.Is(err, ErrDeposed) {
			return err
		}
		if !told {
			s.Logger.Warn("cannot take over the archive; retrying", "error", err)
		}
		if ended := retry.Sleep(ctx, min(s.Lease/10, time.Second)); ended != nil {
			return fmt.Errorf("%w, while retrying: %w", ended, err)
		}
	}
}

// An opener is one attempt of Open.
type opener struct {
	*catalog
	dir datadir.Dir
	tie tie
}

func (o *opener) open(ctx context.Context, standby bool, start func(*Writer) error) error {
	lock, err := lockDir(o.dir)
	if err != nil {
		return err
	}
	var l *lease
	if o.tie, _, err = loadTie(o.dir); err == nil && !o.tie.Restoring {
		err = o.dir.RefuseCopy()
	}
	if err == nil {
		vet := func(p *picture) (bool, error) { return o.vet(ctx, p) }
		l, err = (&contender{catalog: o.catalog, standby: standby, vet: vet, prepare: o.prepare}).acquire(ctx)
	}
	if err != nil {
		lock.Unlock()
		return err
	}
	w := &Writer{lease: l, lock: lock, files: newScanner(o.dir, o.picture().files), closing: make(chan struct{})}
	if o.tie.Restoring {
		err = o.replace(ctx)
	}
	if err == nil {
		err = tie{Archive: o.Bucket.String(), Path: o.tie.Path, Writers: []string{o.picture().Writer}}.save(o.dir)
	}
	if err != nil {
		_ = w.Close() // else the lease lapses
		return err
	}
	return start(w)
}

// lockDir keeps other writers and standbys out of a directory, which it makes if need be.
func lockDir(dir datadir.Dir) (vfs.Lock, error) {
	writer, err := logDir(dir).Lock()
	if err != nil {
		return nil, err
	}
	defer writer.Unlock()
	lock, err := dir.FS().Lock(dir.Path(wal.TieLockName))
	if errors.Is(err, vfs.ErrLocked) {
		err = fmt.Errorf("%s: %w, or a standby; give each a directory of its own", dir.Path(), wal.ErrLocked)
	}
	return lock, err
}

// A kinship is what a directory is to an archive.
type kinship struct {
	local   *wal.Layout // nil if it has no log to go on with
	id      string
	ours    bool // the archive's last writer ran on it, and so is dead
	restore bool
}

func (o *opener) vet(ctx context.Context, p *picture) (dead bool, err error) {
	k, err := o.judge(p)
	if err == nil && k.restore && k.local != nil {
		err = o.vetReplacement(ctx, p, k.local)
	}
	return k.ours, err
}

// vetReplacement refuses an archive that lacks what the directory saw archived, as
// does an old copy of the bucket. The directory may then be all that has it.
func (o *opener) vetReplacement(ctx context.Context, p *picture, local *wal.Layout) error {
	v, err := wal.OpenView(logDir(o.dir))
	if err != nil {
		return err
	}
	defer v.Close()
	gate, _, err := v.Gate()
	kept := max(min(gate.Kept, local.End), local.Trimmed) // nothing else is ever trimmed
	if err != nil || kept <= p.Oldest {
		return err
	}
	if kept <= p.End {
		_, pieces, err := o.locate(ctx, kept-1)
		if errors.Is(err, bucket.ErrNotFound) {
			return nil // it has just expired
		} else if err != nil {
			return err
		}
		run := ""
		if len(pieces) > 0 && pieces[0].From < kept {
			run = pieces[0].RunName()
		}
		if verdict, err := v.Recognize(run, kept); err != nil || verdict == wal.Known {
			return err
		}
	}
	return fmt.Errorf("%w: %s lacks what %s has archived up to position %d, as an old copy of its archive would; give the right one or, to start a new archive, delete %s and give an empty one",
		ErrWrong, o.Bucket, o.dir.Path(), kept, o.dir.Path(wal.TieName))
}

func (o *opener) judge(p *picture) (k kinship, err error) {
	refuse := func(text string, args ...any) error {
		return fmt.Errorf("%w: "+text, append([]any{ErrWrong}, args...)...)
	}
	path, wrote := o.dir.Path(), slices.Contains(o.tie.Writers, p.Writer)
	if p.empty() && o.tie.Archive != "" {
		return k, refuse("%s has the archive %s, and %s is empty; check the address or, to start a new archive, stop the old one's standbys and delete %s",
			path, o.tie.Archive, o.Bucket, o.dir.Path(wal.TieName))
	}
	holds := false
	if !o.tie.Restoring {
		if k, holds, err = inspect(o.dir, p); err != nil {
			return k, err
		}
	}
	switch {
	case k.local == nil:
		k.restore = true
	case p.empty():
	case k.id != p.Log:
		return k, refuse("%s holds log %s, and %s holds log %s; give this log an archive of its own, or that one an empty directory", path, k.id, o.Bucket, p.Log)
	case o.tie.Archive != "":
		// Another writer has come since, or the directory is an old copy.
		k.restore, wrote = !wrote || !holds, wrote && holds
	case !holds:
		return k, refuse("%s and %s have gone separate ways; give the directory a new archive, or the archive an empty directory", path, o.Bucket)
	}
	k.ours = wrote && o.tie.Path == path
	return k, nil
}

func errIncomplete(s store) error {
	return fmt.Errorf("%s: %w yet: its first upload has not finished; go on with the directory that it was started from", s.Bucket, wal.ErrNotLog)
}

// inspect reports whether a directory's log has all that the archive does.
func inspect(dir datadir.Dir, p *picture) (k kinship, holds bool, err error) {
	v, err := wal.OpenView(logDir(dir))
	if errors.Is(err, wal.ErrNotLog) {
		return k, false, nil
	} else if err != nil {
		return k, false, err
	}
	defer v.Close()
	layout, err := v.Layout()
	if k.local, k.id = &layout, v.ID(); err != nil || p.End < layout.Trimmed || p.End > layout.End {
		return k, false, err
	}
	verdict, err := v.Recognize(p.Run, p.End)
	return k, verdict == wal.Known || p.Run == "", err
}

// prepare records a claim before it is tried, since its reply may be lost with this process.
func (o *opener) prepare(p *picture, claim *object) error {
	k, err := o.judge(p)
	if err != nil {
		return err
	}
	switch {
	case !p.empty() && k.restore && !p.whole:
		return errIncomplete(o.store)
	case !p.empty():
	case k.restore:
		var identity []byte
		claim.Log, identity = wal.NewIdentity()
		claim.changes = []change{{Whole: true, Files: map[string][]byte{identityFile: identity}}}
	default:
		claim.Log, claim.Oldest, claim.From, claim.End = k.id, k.local.Trimmed, k.local.Trimmed, k.local.Trimmed
	}
	t := &o.tie
	if k.restore && k.local != nil {
		t.Aside = o.aside(k.local)
	}
	// The last writer stays, however many claims fail.
	writers := t.Writers[max(0, len(t.Writers)+2-maxWriters):]
	if slices.Contains(t.Writers, p.Writer) && !slices.Contains(writers, p.Writer) {
		writers = append([]string{p.Writer}, writers...)
	}
	t.Path, t.Writers, t.Restoring = o.dir.Path(), append(writers, claim.Writer), k.restore
	return t.save(o.dir)
}

// aside returns where to keep a superseded directory, or "" if it holds nothing
// that neither the archive nor a source has.
func (o *opener) aside(layout *wal.Layout) string {
	if layout.Withheld == 0 || !appendedAfter(o.dir, layout.Newest()) {
		return ""
	}
	return time.Now().UTC().Format("20060102T150405.000")
}

// replace makes the directory that of the archive as it is now.
func (o *opener) replace(ctx context.Context) error {
	lock, err := logDir(o.dir).Lock()
	if err != nil {
		return err
	}
	defer lock.Unlock()
	if aside := o.tie.Aside; aside != "" {
		o.Logger.Warn("the directory has appends that the archive's next writer never got; it is set aside", "path", o.dir.Path(deposedDir, aside))
		o.tie.Aside = ""
		if err := setAside(o.dir, aside); err != nil {
			return err
		}
		if err := o.tie.save(o.dir); err != nil {
			return err
		}
	}
	p := o.picture()
	need, err := p.hold()
	if err != nil {
		return err
	}
	if p.Epoch > 1 {
		o.Logger.Info("restoring the directory from the archive", "archive", o.Bucket.String(), "position", p.End)
	}
	return o.restore(ctx, o.dir, p.state, max(need, p.Oldest), p.End)
}
