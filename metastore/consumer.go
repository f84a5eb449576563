package metastore

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/codec/wrapping"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/format"
	"github.com/walrill/walrill/internal/engine/refill"
)

const (
	consumerMagic format.Magic = "WALRCON\n"

	databaseSuffix = ".db"
	statusSuffix   = ".status"
)

// LazyBytes bounds what Consumer.Lazy allows.
const LazyBytes = 32 << 10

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
	// Restored says that it has not run since it came from an archive. Its target
	// may have stayed behind on another machine.
	Restored bool `json:"restored,omitempty"`
	// Fills says that it is filled at each start, and so needs the log only while it runs.
	Fills bool `json:"fills,omitempty"`

	// Wrappers is nil until it has been delivered to by a release that keeps them.
	Wrappers *wrapping.Record `json:"wrappers,omitempty"`

	// Owed has the refills that go with this cursor and these wrappers, until they are posted.
	Owed []refill.Order `json:"owed,omitempty"`
	// Tables is its destination's last report.
	Tables contract.TableReport `json:"tables,omitzero"`

	// Lazy says that while it is ONLINE, Position may stay behind over records that
	// have nothing for any consumer, by less than LazyBytes.
	Lazy bool `json:"lazy,omitempty"`

	Mode    Mode     `json:"mode"`
	Records []Record `json:"records,omitempty"` // the latest, oldest first

	// What its last deliverer had to report.
	Ready         time.Time     `json:"ready,omitzero"` // when it had passed the checks of its start
	Error         string        `json:"error,omitempty"`
	LastError     string        `json:"last_error,omitempty"`
	LastErrorTime time.Time     `json:"last_error_time,omitzero"`
	BusySince     time.Time     `json:"busy_since,omitzero"` // of a call that takes long
	Gathers       time.Duration `json:"gathers,omitempty"`   // the longest that it has put a flush off
	Events        uint64        `json:"events,omitempty"`
	Retries       uint64        `json:"retries,omitempty"`
	ModeChanges   uint64        `json:"mode_changes,omitempty"`
	Refills       uint64        `json:"refills,omitempty"`
}

// Hold returns the position after which nothing may be deleted.
func (c *Consumer) Hold() event.Position {
	if c.Resumes {
		return c.Through
	}
	return c.Position
}

func (s Store) path(name, suffix string) string { return s.dir().Path(datadir.Consumers, name+suffix) }

// Consumer returns what was last saved of a consumer, or ErrUnknownConsumer. It
// takes no lock.
func (s Store) Consumer(name string) (Consumer, error) {
	if err := datadir.CheckName(name); err != nil {
		return Consumer{}, err
	}
	c, err := format.Load[Consumer](s.dir().FS(), s.path(name, statusSuffix), consumerMagic)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w %q in %s; walrill consumer list shows the names", ErrUnknownConsumer, name, s.dir().Path())
	}
	return c, err
}

// Consumers returns what was last saved of every consumer, by name. One that
// cannot be read has an Error, and holds the whole log.
func (s Store) Consumers() ([]Consumer, error) { return s.ConsumersBy(s.Consumer) }

// ConsumersBy is Consumers for a caller who knows some of them without their
// files. Its lookup leaves the others to Consumer.
func (s Store) ConsumersBy(lookup func(name string) (Consumer, error)) ([]Consumer, error) {
	// A listing may miss a status file while a rename replaces it, and retention
	// would then delete what that consumer needs. The database's name stays put.
	names, err := s.dir().Names(datadir.Consumers, statusSuffix, databaseSuffix)
	all := slices.Grow([]Consumer(nil), len(names))
	for _, name := range names {
		c, err := lookup(name)
		if errors.Is(err, ErrUnknownConsumer) {
			continue // just removed
		}
		if err != nil {
			c = Consumer{Name: name, Mode: ModeStopped, Error: err.Error()}
		}
		all = append(all, c)
	}
	return all, err
}

// RemoveConsumer forgets a consumer, or returns ErrBusy if it is running.
func (s Store) RemoveConsumer(name string) error {
	// Any other failure is damage, which is a good reason to remove it.
	if _, err := s.Consumer(name); errors.Is(err, ErrUnknownConsumer) || errors.Is(err, datadir.ErrInvalidName) {
		return err
	}
	dir := s.dir()
	// A host that only waits would start it again, from the log's beginning.
	if dir.Hosted(name) {
		return fmt.Errorf("consumer %q is %w in the host, even if it is paused or online delivery is stopped; stop it there first", name, ErrBusy)
	}
	if dir.Paused(name) && (dir.Locked(name, datadir.Claim) || dir.Locked(name, datadir.Standby)) {
		return fmt.Errorf("consumer %q is %w in a backup or a follower, even if it is paused; stop it there first", name, ErrBusy)
	}
	lock, err := dir.Lock(name, datadir.Delivery)
	if err != nil {
		return err
	}
	defer lock.Unlock()
	// The status goes last: while anything is left, the log is held.
	if err := removeDatabase(dir.FS(), s.path(name, databaseSuffix)); err != nil {
		return err
	}
	if err := errors.Join(dir.SetOnlineStopped(name, false), dir.SetPaused(name, false), dir.SetUnfilled(name, "")); err != nil {
		return err
	}
	return dir.Remove(datadir.Consumers, name+statusSuffix)
}
