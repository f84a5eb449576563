package cdcworker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/codec/columns"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/metastore"
)

// ErrInvalidOption reports an option whose value makes no sense.
var ErrInvalidOption = errors.New("invalid option")

// Role is the kind of process that a worker runs in.
type Role string

// The roles.
const (
	RoleHost     Role = "host"     // the log's writer
	RoleBackup   Role = "backup"   // delivers whenever the host does not
	RoleFollower Role = "follower" // delivers to a consumer that the host never runs
)

// Overflow says what a host does with a consumer that falls too far behind.
type Overflow string

// The overflow policies.
const (
	OverflowFiles       Overflow = "files"        // go on from files until it has caught up
	OverflowBackup      Overflow = "backup"       // hand it to a backup process, if one stands by
	OverflowAlwaysFiles Overflow = "always_files" // never be ONLINE
)

// Config describes one consumer's delivery. The first four fields are required.
type Config struct {
	Role     Role
	Name     string
	Consumer consumer.Consumer
	// Store belongs to the same directory as the log that Run is given.
	Store metastore.Store
	// Crew is the same for all the workers of one host. The default suits a
	// worker that is alone, or in another role.
	Crew *Crew

	// StartAt is the position, Oldest or Newest after which a consumer with no
	// cursor starts. The default is the log's beginning.
	StartAt event.Position
	// StartChosen says that a StartAt of 0 is meant. Otherwise a consumer that finds
	// the log's beginning deleted starts at its end, with a refill.
	StartChosen bool
	// Fill, if set, has a host's consumer filled at the start of each turn.
	Fill *Fill
	// Census, if set, knows of tables that the log may not show.
	Census columns.Census
	// SchemaChanges delivers the events about tables, as if the consumer had asked.
	SchemaChanges bool
	// Until is the position, or Newest, at which Run returns. The default is none.
	Until *event.Position

	// BatchEvents and BatchBytes bound a batch, at 1,024 and 1 MiB by default.
	// In a crew of more than 32, the default is an equal share of 32 MiB.
	BatchEvents, BatchBytes int
	// FlushInterval is how often a Flusher that is behind is flushed. The default
	// is a second.
	FlushInterval time.Duration

	// The pause after a failure doubles from RetryPause to MaxRetryPause. They
	// are 20 ms and 10 s by default, or as near as the one that is set allows.
	RetryPause, MaxRetryPause time.Duration
	// RetryFor and MaxAttempts bound the failures without progress. By default
	// there is no limit.
	RetryFor    time.Duration
	MaxAttempts int

	// OnlineBuffer is how many bytes a host's ONLINE consumer may fall behind.
	// The default is 640 MiB.
	OnlineBuffer int64
	// OnOverflow says what happens then. The default is OverflowFiles.
	OnOverflow Overflow

	// Logger is slog.Default() by default.
	Logger *slog.Logger
	// OnProgress, if set, is called when Handled may have a new answer, and
	// OnBatch with the time from a batch's first append to its callback's return.
	// Both run on Run's goroutine, and must not block.
	OnProgress func()
	OnBatch    func(time.Duration)
	// OnCommit is called likewise whenever events have become permanent, with the
	// time since their source's commit of the first.
	OnCommit func(time.Duration)

	sized bool // BatchBytes is not the default
}

// withDefaults fills in what is not set.
func (c Config) withDefaults() Config {
	if c.Crew == nil {
		if c.Crew = NewCrew(c.Store); c.Role == RoleBackup {
			c.Crew.every = standbyPoll // a host may be waiting
		}
	}
	c.sized = c.BatchBytes != 0
	c.BatchEvents, c.BatchBytes = cmp.Or(c.BatchEvents, 1024), cmp.Or(c.BatchBytes, 1<<20)
	c.FlushInterval = cmp.Or(c.FlushInterval, time.Second)
	c.MaxRetryPause = cmp.Or(c.MaxRetryPause, max(retry.Longest, c.RetryPause))
	c.RetryPause = cmp.Or(c.RetryPause, min(retry.First, c.MaxRetryPause))
	c.OnlineBuffer, c.OnOverflow = cmp.Or(c.OnlineBuffer, 640<<20), cmp.Or(c.OnOverflow, OverflowFiles)
	c.StartChosen = c.StartChosen || c.StartAt != 0
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.OnProgress == nil {
		c.OnProgress = func() {}
	}
	if c.OnCommit == nil {
		c.OnCommit = func(time.Duration) {}
	}
	if c.OnBatch == nil {
		c.OnBatch = func(time.Duration) {}
	}
	return c
}

func (c *Config) validate() error {
	var problem string
	switch f, isFunc := c.Consumer.(consumer.Func); {
	case c.Consumer == nil || isFunc && f == nil:
		problem = "the consumer is nil"
	case !slices.Contains([]Role{RoleHost, RoleBackup, RoleFollower}, c.Role):
		problem = fmt.Sprintf("Role is %q; use RoleHost, RoleBackup or RoleFollower", c.Role)
	case c.Store == metastore.Store{}:
		problem = "Store is not set; get one from metastore.At"
	case c.BatchEvents < 0 || c.BatchBytes < 0 || c.FlushInterval < 0 || c.OnlineBuffer < 0:
		problem = "BatchEvents, BatchBytes, FlushInterval and OnlineBuffer must not be negative; 0 means the default"
	case c.RetryPause < 0 || c.MaxRetryPause < 0:
		problem = "RetryPause and MaxRetryPause must not be negative; 0 means the default"
	case c.RetryPause > c.MaxRetryPause:
		problem = fmt.Sprintf("RetryPause is %s; it must be at most MaxRetryPause, which is %s", c.RetryPause, c.MaxRetryPause)
	case c.RetryFor < 0 || c.MaxAttempts < 0:
		problem = "RetryFor and MaxAttempts must not be negative; 0 sets no limit"
	case !slices.Contains([]Overflow{OverflowFiles, OverflowBackup, OverflowAlwaysFiles}, c.OnOverflow):
		problem = fmt.Sprintf("OnOverflow is %q; use OverflowFiles, OverflowBackup or OverflowAlwaysFiles", c.OnOverflow)
	case c.Fill == nil:
		return datadir.CheckName(c.Name)
	case c.Role != RoleHost || c.StartChosen:
		problem = "FillAtStart is for Consume alone, and goes with no StartAt"
	case len(c.Fill.Sources) == 0:
		problem = "FillAtStart names no source; give it the names that Capture has"
	default:
		err := datadir.CheckName(c.Name)
		for _, source := range c.Fill.Sources {
			err = cmp.Or(err, datadir.CheckName(source))
		}
		return err
	}
	return fmt.Errorf("%w: %s", ErrInvalidOption, problem)
}
