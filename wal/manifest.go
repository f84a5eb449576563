package wal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/format"
)

// The names in a data directory that belong to this package.
const (
	manifestName = "WALRILL"
	marksName    = "MARKS"
	// GateName is the file without which a log's readers are not held back.
	GateName   = "GATE"
	lockName   = "WRITER.lock"
	openDir    = "wal"
	sealedDir  = "cdc"
	damagedDir = "damaged"

	// An archive's writer keeps these two in the directory, from before it is a log.
	TieName     = "ARCHIVE"
	TieLockName = "ARCHIVE.lock"

	manifestMagic format.Magic = "WALRILL\n"
)

// manifest is what makes a directory a log. It changes only while no frame
// can be appended: in recovery and in a repair.
type manifest struct {
	ID   logID    `json:"id"`
	Gaps []Damage `json:"gaps,omitempty"` // in order
	// Crashes are the latest runs that died while showing frames early.
	Crashes []crash `json:"crashes,omitempty"`
	// Restore is random for each time that the directory is made from an archive.
	Restore string `json:"restore,omitempty"`
}

// A crash is a run's unused allotment. Readers may have been shown frames in it
// that a power cut then took.
type crash struct {
	Run  string `json:"run"`
	From uint64 `json:"from"`
	To   uint64 `json:"to"`
}

const maxCrashes = 256

// A Dir names the files of one log. The directory need not exist.
type Dir struct {
	fs   vfs.FS
	root string
}

// At returns the directory at path on fsys.
func At(fsys vfs.FS, path string) Dir { return Dir{fsys, path} }

func (d Dir) path(names ...string) string {
	return filepath.Join(d.root, filepath.Join(names...))
}

func (d Dir) segmentPath(dir string, base uint64) string { return d.path(dir, segmentName(base)) }

func (d Dir) loadManifest() (manifest, error) {
	m, err := format.Load[manifest](d.fs, d.path(manifestName), manifestMagic)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return m, fmt.Errorf("%s: %w: it has no file %s; check the path", d.root, ErrNotLog, manifestName)
	}
	m.Gaps = rooted(d.root, m.Gaps)
	return m, err
}

func (d Dir) saveManifest(m manifest) error {
	m.Gaps = rooted("", m.Gaps) // the directory may move
	return format.Save(d.fs, d.path(manifestName), manifestMagic, m)
}

// rooted returns gaps with their files, each in a subdirectory, under root.
func rooted(root string, gaps []Damage) []Damage {
	move := func(path string) string {
		if path == "" {
			return ""
		}
		return filepath.Join(root, filepath.Base(filepath.Dir(path)), filepath.Base(path))
	}
	gaps = slices.Clone(gaps)
	for i, g := range gaps {
		gaps[i].File, gaps[i].KeptAt = move(g.File), move(g.KeptAt)
	}
	return gaps
}

func (d Dir) lock() (vfs.Lock, error) {
	lock, err := d.fs.Lock(d.path(lockName))
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("%s: %w; stop that process, or read beside it with backup, follow or tail", d.root, ErrLocked)
	}
	return lock, err
}

// claim locks the directory for its one writer and makes a log there if it is
// new. It writes nothing into a directory that it refuses.
func (d Dir) claim() (vfs.Lock, error) {
	if err := Vet(d); err != nil {
		return nil, err
	}
	if err := vfs.MkdirAll(d.fs, d.root); err != nil {
		return nil, err
	}
	lock, err := d.lock()
	if err != nil {
		return nil, err
	}
	if _, err = d.loadManifest(); errors.Is(err, ErrNotLog) {
		err = d.create()
	} else if err == nil {
		// The creator may have died between its rename and its sync.
		err = d.fs.SyncDir(d.root)
	}
	if err != nil {
		lock.Unlock()
		return nil, err
	}
	return lock, nil
}

// Vet accepts a log, or a directory that may become one: missing, empty, or
// left by an Open that did not finish. It refuses any other with ErrNotLog.
func Vet(d Dir) error {
	names, err := d.fs.List(d.root)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("%s: %w: it is a file; give a directory", d.root, ErrNotLog)
	case err != nil:
		return err
	case slices.Contains(names, manifestName):
		_, err := d.loadManifest()
		return err
	case slices.Contains(names, TieName):
		return nil // a restore is under way
	}
	for _, name := range names {
		switch strings.TrimSuffix(name, vfs.TempSuffix) {
		case lockName, TieName, TieLockName, marksName, manifestName, "lost+found", ".DS_Store", ".gitkeep", ".keep":
			continue
		case openDir, sealedDir:
			if inside, err := d.fs.List(d.path(name)); err == nil && !slices.ContainsFunc(inside, isNoProbe) {
				continue
			}
		}
		if _, err := d.loadManifest(); err == nil {
			return nil // made since the list was
		}
		return fmt.Errorf("%s: %w: it holds %q and no file %s; give a new or empty directory", d.root, ErrNotLog, name, manifestName)
	}
	return nil
}

func (d Dir) create() error {
	if err := d.prepare(); err != nil {
		return err
	}
	if err := d.resetMarks(marks{}); err != nil {
		return err
	}
	var m manifest
	_, _ = rand.Read(m.ID[:]) // it never fails
	return d.saveManifest(m)
}

// prepare makes the folders of a log.
func (d Dir) prepare() error {
	// Whoever made the directory, or those above it, may not have synced.
	for dir := d.root; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		err := d.fs.SyncDir(filepath.Dir(dir))
		if errors.Is(err, syscall.EIO) {
			return err
		}
		if err != nil {
			break // it is not ours to read, so we did not make it
		}
	}
	for _, dir := range []string{openDir, sealedDir} {
		if err := vfs.MkdirAll(d.fs, d.path(dir)); err != nil {
			return err
		}
	}
	return d.probeLinks()
}

func (d Dir) resetMarks(m marks) error {
	return vfs.WriteFile(d.fs, d.path(marksName), m.append(make([]byte, 2*marksSize)))
}

const probeName = "probe" + vfs.TempSuffix

func isNoProbe(name string) bool { return name != probeName }

// probeLinks finds out now, not at the first seal, whether hard links work.
func (d Dir) probeLinks() error {
	from, to := d.path(openDir, probeName), d.path(sealedDir, probeName)
	if err := vfs.RemoveIfThere(d.fs, to); err != nil {
		return err
	}
	f, err := d.fs.Create(from)
	if err != nil {
		return err
	}
	vfs.Release(f)
	if err = d.fs.Link(from, to); err != nil {
		err = fmt.Errorf("%w; the data directory must be on one local file system that has hard links", err)
	}
	return errors.Join(err, vfs.RemoveIfThere(d.fs, from), vfs.RemoveIfThere(d.fs, to))
}
