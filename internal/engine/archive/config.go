package archive

import (
	"cmp"
	"errors"
	"log/slog"
	"time"

	"github.com/walrill/walrill/bucket"
)

var (
	// ErrBusy reports an archive whose lease another writer keeps renewing.
	ErrBusy = errors.New("the archive has a live writer")
	// ErrDeposed reports that another writer has taken the archive over.
	ErrDeposed = errors.New("another writer has taken over the archive")
	// ErrWrong reports a directory and an archive that do not belong together.
	ErrWrong = errors.New("the directory and the archive do not belong together")
)

// Config says where an archive is and how it is kept. Only Bucket is required.
type Config struct {
	Bucket bucket.Bucket
	// Interval is the time between uploads. It is a tenth while somebody waits.
	Interval time.Duration
	// Lease is how long an entry keeps others from claiming the archive.
	Lease time.Duration
	// RetainFor is how long history stays that no consumer needs.
	RetainFor time.Duration
	Logger    *slog.Logger
	Limits    Limits
}

// Limits are sizes that only tests change.
type Limits struct {
	PieceBytes   int // of frames, compressed and read as one
	InlineBytes  int // of blocks, that an entry takes itself
	ObjectBytes  int // of blocks, that start a data object or a merge
	MergeEntries int
}

func (c Config) withDefaults() Config {
	c.Interval, c.Lease = cmp.Or(c.Interval, time.Second), cmp.Or(c.Lease, 30*time.Second)
	c.RetainFor, c.Logger = cmp.Or(c.RetainFor, 7*24*time.Hour), cmp.Or(c.Logger, slog.Default())
	c.Limits = cmp.Or(c.Limits, Limits{PieceBytes: 1 << 20, InlineBytes: 1 << 20, ObjectBytes: 8 << 20, MergeEntries: 128})
	return c
}
