package deadletter

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/vfs"
)

const (
	version = 1
	suffix  = ".letter"
)

// A Letter is an event that was set aside.
type Letter struct {
	Event    event.Event
	Error    string    // of the last attempt
	Time     time.Time // of the last attempt
	Attempts int
}

type letterFile struct {
	Version int
	Letter
}

// A Box is the directory that holds one consumer's letters. It is made with
// the first of them.
type Box string

// fileName sorts by position.
func fileName(e *event.Event) string {
	return fmt.Sprintf("%020d-%x%s", e.Position, e.History, suffix)
}

func (b Box) path(name string) string { return filepath.Join(string(b), name) }

func (b Box) names() ([]string, error) {
	entries, err := os.ReadDir(string(b))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("dead letters: %w", err)
	}
	var names []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), suffix) {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// Len returns the number of letters.
func (b Box) Len() (int, error) {
	names, err := b.names()
	return len(names), err
}

// All yields the letters in the log's order. One that cannot be read yields an
// error, and the rest follow.
func (b Box) All() iter.Seq2[Letter, error] {
	return func(yield func(Letter, error) bool) {
		names, err := b.names()
		if err != nil {
			yield(Letter{}, err)
		}
		for _, name := range names {
			// One that is gone was retried by another process.
			if l, err := b.read(name); !errors.Is(err, fs.ErrNotExist) && !yield(l, err) {
				return
			}
		}
	}
}

func (b Box) read(name string) (Letter, error) {
	var f letterFile
	data, err := os.ReadFile(b.path(name))
	if err == nil {
		err = json.Unmarshal(data, &f)
	}
	switch {
	case f.Version > version:
		err = fmt.Errorf("it has format %d and this release reads %d; upgrade Walrill", f.Version, version)
	case err == nil && fileName(&f.Event) != name:
		err = errors.New("it does not hold the event that its name says")
	}
	if err != nil {
		return Letter{}, fmt.Errorf("dead letter %s: %w", b.path(name), err)
	}
	return f.Letter, nil
}

func (b Box) put(l Letter) error {
	data, err := json.Marshal(letterFile{version, l})
	if err == nil {
		err = vfs.MkdirAll(vfs.OS{}, string(b))
	}
	if err == nil {
		err = vfs.WriteFile(vfs.OS{}, b.path(fileName(&l.Event)), data)
	}
	if err != nil {
		return fmt.Errorf("keep a dead letter in %s: %w", b, err)
	}
	return nil
}

// Remove discards a letter.
func (b Box) Remove(l Letter) error {
	if err := vfs.RemoveIfThere(vfs.OS{}, b.path(fileName(&l.Event))); err != nil {
		return err
	}
	return vfs.OS{}.SyncDir(string(b))
}

// Retry delivers the letters to c, oldest first, each as a transaction of its
// own: all, or those at the given positions. One that succeeds is removed. One
// that fails for good stays, with its new error. Any other error ends the retry.
//
// A letter comes late, and overwrites what later events did to its row.
//
// c must not be the running consumer. If it stores a cursor, give it a name of
// its own: under the running one's name it would move that cursor back.
func (b Box) Retry(ctx context.Context, c consumer.Consumer, only ...event.Position) (delivered, failed int, err error) {
	dir, err := os.Open(string(b))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, 0, nil
	} else if err != nil {
		return 0, 0, err
	}
	defer dir.Close()
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return 0, 0, fmt.Errorf("dead letters in %s: another retry is running: %w", b, err)
	}
	var unread error
	var stored event.Cursor
	resumed := false
	for l, err := range b.All() {
		if unread = cmp.Or(unread, err); err != nil || len(only) > 0 && !slices.Contains(only, l.Event.Position) {
			continue
		}
		if !resumed {
			if stored, err = resume(ctx, c); err != nil {
				return delivered, failed, err
			}
		}
		// If its cursor is stored, the last retry died before it could remove the letter.
		if stored != l.Event.Cursor() {
			err = deliver(ctx, c, []event.Event{l.Event.Clone()})
		}
		switch resumed = err == nil; {
		case err == nil:
			delivered++
			err = b.Remove(l)
		case blames(ctx, err):
			failed++
			err = b.put(Letter{Event: l.Event, Error: err.Error(), Time: time.Now(), Attempts: l.Attempts + 1})
		}
		if err != nil {
			return delivered, failed, err
		}
	}
	return delivered, failed, unread
}
