package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
)

const (
	// drafts is the folder of objects that are still being written.
	drafts = ".drafts"
	// abandoned is the age at which a draft is taken for a dead writer's.
	abandoned = 24 * time.Hour
	// unsettled is the age up to which an object's name may still be in memory alone.
	unsettled = time.Minute
)

// Dir returns a Bucket whose objects are files below path, which the first
// Create makes. The file system must have hard links, as local ones and NFS do.
// The files are their owner's alone, unless path was made for its group to read.
func Dir(path string) Bucket { return &dir{root: filepath.Clean(path)} }

type dir struct {
	root    string
	seen    atomic.Bool  // the root has existed
	swept   atomic.Int64 // when drafts were last looked at, in Unix seconds
	durable sync.Map     // the folders whose own names are known to be synced
}

func (d *dir) String() string { return "file:" + d.root }

func (d *dir) path(name string) (string, error) {
	if !fs.ValidPath(name) || name == "." || strings.HasPrefix(name+"/", drafts+"/") {
		return "", fmt.Errorf("%w: %q cannot name an object in %s", ErrRefused, name, d)
	}
	return filepath.Join(d.root, filepath.FromSlash(name)), nil
}

// ready fails once the root has gone, so that a volume that was unmounted is
// an outage, and does not pass for an empty bucket.
func (d *dir) ready(ctx context.Context) error {
	_, err := os.Stat(d.root)
	switch {
	case err == nil:
		d.seen.Store(true)
	case !errors.Is(err, fs.ErrNotExist):
		return explain(err)
	case d.seen.Load():
		return fmt.Errorf("%s has gone; mount its volume again", d.root)
	}
	return ctx.Err()
}

// Create links a synced draft to the name: unlike a rename, that replaces nothing.
func (d *dir) Create(ctx context.Context, name string, content *io.SectionReader) error {
	path, err := d.path(name)
	if err == nil {
		err = d.ready(ctx)
	}
	if err != nil {
		return err
	}
	draft, err := d.draft(content)
	if err != nil {
		return explain(err)
	}
	defer os.Remove(draft)
	folder := filepath.Dir(path)
	if err := d.share(draft, folder); err != nil {
		return explain(err)
	}
	if err := d.anchor(folder); err != nil {
		return explain(err)
	}
	err = os.Link(draft, path)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return explain(err)
	}
	// The loser of a race syncs too: it may act on the winner's object at once.
	if err := (vfs.OS{}).SyncDir(folder); err != nil {
		return err
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, ErrExists)
	}
	return nil
}

// anchor syncs the names of the folders between the root and an object. Whoever made one
// may have been killed before that, or may not have got that far yet.
func (d *dir) anchor(folder string) error {
	if _, known := d.durable.Load(folder); known || folder == d.root {
		return nil
	}
	parent := filepath.Dir(folder)
	err := errors.Join(d.anchor(parent), vfs.OS{}.SyncDir(parent))
	if err == nil {
		d.durable.Store(folder, true)
	}
	return err
}

// share makes folder, and lets the group read it and the draft if it may read the root.
func (d *dir) share(draft, folder string) error {
	const groupReads = 0o050
	if root, err := os.Stat(d.root); err != nil || root.Mode()&groupReads != groupReads {
		return vfs.MkdirAll(vfs.OS{}, folder)
	}
	return errors.Join(os.Chmod(draft, 0o640), vfs.MkdirAll(groupFS{}, folder))
}

type groupFS struct{ vfs.OS }

func (groupFS) Mkdir(path string) error { return os.Mkdir(path, 0o750) }

func (d *dir) draft(content *io.SectionReader) (path string, err error) {
	folder := filepath.Join(d.root, drafts)
	if err := vfs.MkdirAll(vfs.OS{}, folder); err != nil {
		return "", err
	}
	d.seen.Store(true)
	if now := time.Now(); now.Sub(time.Unix(d.swept.Load(), 0)) > abandoned {
		d.swept.Store(now.Unix())
		sweep(folder)
	}
	f, err := os.CreateTemp(folder, "")
	if err != nil {
		return "", err
	}
	if _, err = io.CopyN(f, io.NewSectionReader(content, 0, content.Size()), content.Size()); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(f.Name())
	}
	return f.Name(), err
}

// sweep removes abandoned drafts. What it cannot remove costs only space.
func sweep(folder string) {
	entries, _ := os.ReadDir(folder)
	for _, e := range entries {
		if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > abandoned {
			_ = os.Remove(filepath.Join(folder, e.Name()))
		}
	}
}

func (d *dir) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, Object, error) {
	path, err := d.path(name)
	if err == nil {
		err = d.ready(ctx)
	}
	if err != nil {
		return nil, Object{}, err
	}
	f, err := os.Open(path)
	if missing(err) {
		return nil, Object{}, fmt.Errorf("%s: %w", path, ErrNotFound)
	} else if err != nil {
		return nil, Object{}, explain(err)
	}
	info, err := f.Stat()
	if err == nil && info.IsDir() {
		err = fmt.Errorf("%s: %w", path, ErrNotFound)
	}
	if err != nil {
		vfs.Release(f)
		return nil, Object{}, err
	}
	settle(filepath.Dir(path), info)
	if length < 0 {
		length = info.Size()
	}
	return section{io.NewSectionReader(f, offset, length), f}, Object{name, info.Size(), info.ModTime()}, nil
}

type section struct {
	io.Reader
	io.Closer
}

// settle makes a young object durable before a reader learns of it, since its
// writer may not have got that far. It reports whether it had to.
func settle(folder string, object fs.FileInfo) bool {
	young := time.Since(object.ModTime()) < unsettled
	if young {
		_ = vfs.OS{}.SyncDir(folder) // a read-only mount may refuse
	}
	return young
}

func (d *dir) List(ctx context.Context, prefix, after string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		if err := d.ready(ctx); err != nil {
			yield(Object{}, err)
			return
		}
		d.walk(ctx, "", prefix, after, yield)
	}
}

// walk lists a folder, whose name is empty or ends in a slash. It reports
// whether to go on.
func (d *dir) walk(ctx context.Context, folder, prefix, after string, yield func(Object, error) bool) bool {
	path := filepath.Join(d.root, filepath.FromSlash(folder))
	entries, err := os.ReadDir(path)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		yield(Object{}, explain(err))
		return false
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(key(a), key(b)) })
	settled := false
	for _, e := range entries {
		name := folder + key(e)
		if e.IsDir() {
			wanted := strings.HasPrefix(name, prefix) || strings.HasPrefix(prefix, name)
			passed := name < after && !strings.HasPrefix(after, name)
			if wanted && !passed && name != drafts+"/" && !d.walk(ctx, name, prefix, after, yield) {
				return false
			}
			continue
		}
		if name <= after || !strings.HasPrefix(name, prefix) {
			continue
		}
		info, err := e.Info()
		if missing(err) {
			// What took its place was made after the folder was read.
			return d.walk(ctx, folder, prefix, name, yield)
		} else if err != nil {
			yield(Object{}, explain(err))
			return false
		}
		settled = settled || settle(path, info)
		if !yield(Object{name, info.Size(), info.ModTime()}, nil) {
			return false
		}
	}
	return true
}

// key is what an entry sorts by: a folder stands where its objects' names do.
func key(e fs.DirEntry) string {
	if e.IsDir() {
		return e.Name() + "/"
	}
	return e.Name()
}

func (d *dir) Delete(ctx context.Context, name string) error {
	path, err := d.path(name)
	if err == nil {
		err = d.ready(ctx)
	}
	if err != nil {
		return err
	}
	if err := os.Remove(path); missing(err) {
		return nil
	} else if err != nil {
		return explain(err)
	}
	return vfs.OS{}.SyncDir(filepath.Dir(path))
}

func missing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// explain marks the errors that only an operator can cure.
func explain(err error) error {
	for _, cause := range []error{fs.ErrPermission, errors.ErrUnsupported, syscall.EROFS, syscall.ENOTDIR} {
		if errors.Is(err, cause) {
			return fmt.Errorf("%w: %w; name a folder that this user may write, on a file system with hard links", ErrRefused, err)
		}
	}
	return err
}
