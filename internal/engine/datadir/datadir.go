// Package datadir holds the locks and small files through which the processes
// that share a data directory tell each other things.
//
//	HOST                  the host's limits, and why it refuses appends
//	COPY                  the directory was restored beside its original
//	consumers/NAME.stop   an operator has stopped online delivery
//	consumers/NAME.paused an operator has paused all delivery
//	consumers/NAME.unfilled  a source has refused a refill that it needs
//	sources/status        what the sources were last doing
//	sources/NAME.tables   the figures of its tables
//	sources/NAME@ID       a snapshot request that waits to be taken on
//	sources/NAME.removed  a source whose state the host has yet to drop
//	processes/            what each running command reports, and is asked to restart
//	locks/                empty files that are locked and never removed
//	locks/NAME.hosted     the host runs the consumer, if locks/roster is locked
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/walrill/walrill/internal/base/vfs"
)

// ErrInvalidName reports a name that cannot be a consumer's or a source's.
var ErrInvalidName = errors.New("invalid name")

// The subdirectories.
const (
	Consumers = "consumers"
	Sources   = "sources"
	// DeadLetters has a folder for each consumer that keeps them in the data directory.
	DeadLetters = "dead-letters"
	locks       = "locks"
)

const maxName = 100

// CheckName refuses a name that is not safe as a file's name everywhere.
func CheckName(name string) error {
	foreign := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("._-", r)
	}
	if name == "" || len(name) > maxName || name[0] == '.' || name[0] == '-' || strings.ContainsFunc(name, foreign) {
		return fmt.Errorf("%w %.120q: use 1 to %d letters, digits, dots, dashes and underscores, not starting with a dot or a dash",
			ErrInvalidName, name, maxName)
	}
	return nil
}

// A Dir is one data directory. It holds nothing open, and is safe for use by
// many goroutines and processes. Names must pass CheckName.
type Dir struct {
	fs   vfs.FS
	root string
}

// At returns the directory at root. It does no I/O.
func At(fsys vfs.FS, root string) Dir { return Dir{fsys, root} }

// FS returns the file system that the directory is on.
func (d Dir) FS() vfs.FS { return d.fs }

// Path returns the path of a file in the directory, or with no names its own.
func (d Dir) Path(names ...string) string { return filepath.Join(d.root, filepath.Join(names...)) }

// Space returns the room on the directory's file system.
func (d Dir) Space() (vfs.Space, error) { return d.fs.Space(d.root) }

// Init makes the subdirectories. Anything that writes calls it first.
func (d Dir) Init() error {
	for _, dir := range [...]string{Consumers, Sources, locks} {
		if err := vfs.MkdirAll(d.fs, d.Path(dir)); err != nil {
			return err
		}
	}
	// Whoever made them may have died before its sync.
	return d.fs.SyncDir(d.root)
}

// Names returns the names that have a file with any of the suffixes in a
// subdirectory, sorted. It leaves out other programs' files, such as an editor's.
func (d Dir) Names(dir string, suffixes ...string) ([]string, error) {
	files, err := d.list(dir)
	var names []string
	for _, file := range files {
		suffix := filepath.Ext(file)
		if name := strings.TrimSuffix(file, suffix); slices.Contains(suffixes, suffix) && CheckName(name) == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func (d Dir) list(dir string) ([]string, error) {
	names, err := d.fs.List(d.Path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

// Remove makes sure, durably, that a file of a subdirectory is gone.
func (d Dir) Remove(dir, file string) error {
	if err := vfs.RemoveIfThere(d.fs, d.Path(dir, file)); err != nil {
		return err
	}
	return d.fs.SyncDir(d.Path(dir))
}
