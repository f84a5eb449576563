package metastore

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/format"
	"github.com/walrill/walrill/internal/vfs"
)

const (
	consumerMagic format.Magic = "WALRCON\n"
	stopMagic     format.Magic = "WALRSTP\n"

	databaseSuffix = ".db"
	statusSuffix   = ".status"
	stopSuffix     = ".stop"

	maxRecords = 32
)

// Mode says who delivers to a consumer, and from where.
type Mode string

// The modes.
const (
	ModeOnline     Mode = "ONLINE"     // the host, from memory
	ModeBackground Mode = "BACKGROUND" // the host, from files
	ModeBackup     Mode = "BACKUP"     // a process that stands in for the host
	ModeActive     Mode = "ACTIVE"     // a process of its own
	ModeStopped    Mode = "STOPPED"    // nobody
)

// A Record is one change of a consumer's mode.
type Record struct {
	// Kind is "online" for a change to ONLINE, and "stop" for any other.
	Kind     string         `json:"kind"`
	Mode     Mode           `json:"mode"` // the mode entered
	Position event.Position `json:"position"`
	Time     time.Time      `json:"time"`
	Reason   string         `json:"reason"`
	Who      string         `json:"who"` // the role and process that wrote it
}

// Consumer is all that is kept of one consumer.
type Consumer struct {
	Name     string         `json:"name"`
	Position event.Position `json:"position"` // it has handled all up to here

	// Resumes says that it stores a cursor of its own. That cursor stands still
	// while it ignores events, so the pair after this says what it means:
	// as long as it answers Stored, it has handled all up to Through.
	Resumes bool           `json:"resumes,omitempty"`
	Stored  event.Cursor   `json:"stored,omitempty"`
	Through event.Position `json:"through"`
	// Moved says that the cursor was set by hand, and overrules the next answer.
	Moved  bool   `json:"moved,omitempty"`
	Resets uint64 `json:"resets,omitempty"`

	Mode    Mode     `json:"mode"`
	Records []Record `json:"records,omitempty"` // the latest, oldest first

	// What its last deliverer had to report.
	Error         string    `json:"error,omitempty"`
	LastError     string    `json:"last_error,omitempty"`
	LastErrorTime time.Time `json:"last_error_time,omitzero"`
	BusySince     time.Time `json:"busy_since,omitzero"` // of a call that takes long
	Events        uint64    `json:"events,omitempty"`
	Retries       uint64    `json:"retries,omitempty"`
	ModeChanges   uint64    `json:"mode_changes,omitempty"`
}

// Hold returns the position after which nothing may be deleted.
func (c *Consumer) Hold() event.Position {
	if c.Resumes {
		return c.Through
	}
	return c.Position
}

// Enter changes the mode, and adds the online or stop record of that.
func (c *Consumer) Enter(mode Mode, reason, who string) {
	kind := "stop"
	if mode == ModeOnline {
		kind = "online"
	}
	kept := c.Records[max(0, len(c.Records)+1-maxRecords):]
	// A new slice, since copies of c share the old one.
	c.Records = append(slices.Clip(kept), Record{kind, mode, c.Position, time.Now().UTC(), reason, who})
	c.Mode = mode
	c.ModeChanges++
}

// A Ledger is a consumer's database, open under its Delivery lock.
type Ledger struct {
	store Store
	name  string
	db    *database // nil until there is something to keep
}

// OpenLedger returns a consumer's ledger and what it holds, which is nil for
// a new consumer. The caller holds the Delivery lock until after Close.
func (s Store) OpenLedger(name string) (*Ledger, *Consumer, error) {
	l := &Ledger{store: s, name: name}
	var saved *Consumer
	if _, err := os.Stat(l.path(databaseSuffix)); !errors.Is(err, fs.ErrNotExist) {
		if l.db, err = openDatabase(s.fs, l.path(databaseSuffix)); err == nil {
			err = l.db.view(consumerMagic, func(_ *bolt.Tx, root []byte) error {
				if root == nil {
					return nil
				}
				return json.Unmarshal(root, &saved)
			})
			if err != nil {
				l.Close()
			}
		}
		if errors.Is(err, format.ErrCorrupt) {
			err = fmt.Errorf("%w; delete that file, and the consumer goes on from its last published cursor", err)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	if saved == nil { // the first Pin may have stopped half way
		published, err := s.Consumer(name)
		if errors.Is(err, ErrUnknownConsumer) {
			return l, nil, nil
		}
		if err != nil {
			l.Close()
			return nil, nil, err
		}
		saved = &published
	}
	if saved.Name != name {
		l.Close()
		return nil, nil, fmt.Errorf("%w %q: this file system cannot tell it from consumer %q; use another", ErrInvalidName, name, saved.Name)
	}
	return l, saved, nil
}

func (l *Ledger) path(suffix string) string { return l.store.path(consumersDir, l.name+suffix) }

// Save keeps c, whose Hold is not before the one last kept.
func (l *Ledger) Save(c Consumer) error {
	if err := l.commit(c); err != nil {
		return err
	}
	return l.publish(c)
}

// Pin keeps c, which is new or has moved back. The caller holds the retention
// lock, and has seen that nothing after c.Hold is deleted.
func (l *Ledger) Pin(c Consumer) error {
	if published, err := l.store.Consumer(l.name); err == nil && published.Hold() <= c.Hold() {
		return l.Save(c)
	}
	if err := l.publish(c); err != nil {
		return err
	}
	return l.commit(c)
}

func (l *Ledger) commit(c Consumer) error {
	root, err := json.Marshal(c)
	if err != nil {
		return err
	}
	if l.db == nil {
		db, err := openDatabase(l.store.fs, l.path(databaseSuffix))
		if err != nil {
			return err
		}
		l.db = db
	}
	return l.db.update(consumerMagic, root, nil)
}

func (l *Ledger) publish(c Consumer) error {
	err := format.Save(l.store.fs, l.path(statusSuffix), consumerMagic, c)
	if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		return err
	}
	// A full disk is freed only once the cursor is published. Whoever reads the
	// file half written holds the whole log, which is safe.
	c.Records, c.Error, c.LastError = nil, "", ""
	if format.Overwrite(l.store.fs, l.path(statusSuffix), consumerMagic, c) == nil {
		return nil
	}
	return err
}

// Close closes the database.
func (l *Ledger) Close() {
	if l.db != nil {
		l.db.close()
	}
}

// Consumer returns what was last published of a consumer.
func (s Store) Consumer(name string) (Consumer, error) {
	c, err := format.Load[Consumer](s.fs, s.path(consumersDir, name+statusSuffix), consumerMagic)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w %q in %s; walrill consumer list shows the names", ErrUnknownConsumer, name, s.root)
	}
	return c, err
}

// Consumers returns what was last published of every consumer, by name. One
// that cannot be read has an Error, and holds the whole log.
func (s Store) Consumers() ([]Consumer, error) {
	files, err := s.list(consumersDir)
	var all []Consumer
	for _, file := range files {
		name, ok := strings.CutSuffix(file, statusSuffix)
		if !ok {
			continue
		}
		c, err := s.Consumer(name)
		if errors.Is(err, ErrUnknownConsumer) {
			continue // just removed
		}
		if err != nil {
			c = Consumer{Name: name, Mode: ModeStopped, Error: err.Error()}
		}
		all = append(all, c)
	}
	slices.SortFunc(all, func(a, b Consumer) int { return strings.Compare(a.Name, b.Name) })
	return all, err
}

// RemoveConsumer forgets a consumer. The caller holds its Delivery lock.
func (s Store) RemoveConsumer(name string) error {
	// The status goes last: while anything is left, the log is held.
	err := s.fs.Native(func() error {
		return At(vfs.OS{}, s.root).remove(consumersDir, name+databaseSuffix)
	})
	if err != nil {
		return err
	}
	if err := s.SetOnlineStopped(name, false); err != nil {
		return err
	}
	return s.remove(consumersDir, name+statusSuffix)
}

// SetOnlineStopped records an operator's stop, or takes it back.
func (s Store) SetOnlineStopped(name string, stopped bool) error {
	if !stopped {
		return s.remove(consumersDir, name+stopSuffix)
	}
	err := format.Save(s.fs, s.path(consumersDir, name+stopSuffix), stopMagic, time.Now().UTC())
	if errors.Is(err, fs.ErrNotExist) && s.OnlineStopped(name) {
		return nil // another operator's rename took the temporary file along
	}
	return err
}

// OnlineStopped reports whether an operator has stopped online delivery.
func (s Store) OnlineStopped(name string) bool {
	_, err := s.fs.Stat(s.path(consumersDir, name+stopSuffix))
	return err == nil
}
