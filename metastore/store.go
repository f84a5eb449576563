package metastore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/walrill/walrill/internal/vfs"
)

var (
	// ErrInvalidName reports a name that cannot be a consumer's or a source's.
	ErrInvalidName = errors.New("invalid name")
	// ErrBusy reports a consumer or a source that is already running.
	ErrBusy = errors.New("already running")
	// ErrUnknownConsumer reports a name that has no cursor.
	ErrUnknownConsumer = errors.New("no such consumer")
)

const (
	consumersDir = "consumers"
	sourcesDir   = "sources"
	locksDir     = "locks"
	maxName      = 100
)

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

// A Store is the metadata of one data directory. It holds nothing open, and is
// safe for use by many goroutines and processes. Names must pass CheckName.
type Store struct {
	fs   vfs.FS
	root string
}

// At returns the store in a data directory. It does no I/O.
func At(fsys vfs.FS, dir string) Store { return Store{fsys, dir} }

// Init makes the store's directories. Anything that writes calls it first.
func (s Store) Init() error {
	for _, dir := range [...]string{consumersDir, sourcesDir, locksDir} {
		if err := vfs.MkdirAll(s.fs, s.path(dir)); err != nil {
			return err
		}
	}
	// Whoever made them may have died before its sync.
	return s.fs.SyncDir(s.root)
}

func (s Store) path(names ...string) string { return filepath.Join(s.root, filepath.Join(names...)) }

func (s Store) list(dir string) ([]string, error) {
	names, err := s.fs.List(s.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

func (s Store) remove(dir, name string) error {
	if err := vfs.RemoveIfThere(s.fs, s.path(dir, name)); err != nil {
		return err
	}
	return s.fs.SyncDir(s.path(dir))
}

// A LockKind is one of a consumer's locks.
type LockKind string

// The kinds of lock.
const (
	// Delivery is the right to deliver, and to open the consumer's database.
	Delivery LockKind = ".delivery"
	// Claim is held by a host or a follower that delivers or wants to. A backup
	// stays away while it is held.
	Claim LockKind = ".claim"
	// Standby is held by one of the backups, to show that there is one.
	Standby LockKind = ".standby"
)

// Lock takes one of a consumer's locks, or returns ErrBusy.
func (s Store) Lock(name string, kind LockKind) (vfs.Lock, error) {
	lock, err := s.fs.Lock(s.path(locksDir, name+string(kind)))
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("consumer %q is %w; stop the host, backup or follower that runs it, or use another name", name, ErrBusy)
	}
	return lock, err
}

// Locked reports whether any process holds one of a consumer's locks.
func (s Store) Locked(name string, kind LockKind) bool {
	return s.fs.Locked(s.path(locksDir, name+string(kind)))
}

// LockRetention waits for the lock that is held to delete segments, and to
// make a cursor or move one back.
func (s Store) LockRetention(ctx context.Context) (vfs.Lock, error) {
	return vfs.AwaitLock(ctx, s.fs, s.path(locksDir, "retention"))
}
