package verify

import (
	"context"
	"slices"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/base/pattern"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/sources"
)

// Options tunes a comparison. The zero value is safe.
type Options struct {
	// Examples is how many differences a Result names.
	Examples int
	// Wait is how long suspects are read again after the last of them was cleared.
	// With 0 they are differences at once.
	Wait time.Duration
	// Excluded is what the source's scanner leaves out, and so is left out of the target too.
	Excluded pattern.Columns
	// Suspects is how many are kept in memory for all tables: 250,000.
	Suspects int
	// Memory is how many bytes each side sorts before it spills: 32 MiB.
	Memory int
	// TempDir is where it spills to: os.TempDir().
	TempDir string
	// OnRow is called for each row of a table's first read at the source, and OnWait
	// between later reads. They are called one at a time.
	OnRow  func(table string)
	OnWait func(suspects int)
}

// A Database is a scanner that keeps its connection until Close. All its calls
// take the same context, or one that lasts as long.
type Database struct {
	scanner sources.Scanner
	session contract.ScanSession
}

// Open returns the database that a scanner reads, without I/O.
func Open(s sources.Scanner) *Database { return &Database{scanner: s} }

// Tables lists the tables that the scanner selects.
func (d *Database) Tables(ctx context.Context) ([]sources.Table, error) {
	return d.scanner.Tables(contract.WithScanSession(ctx, &d.session))
}

// Close disconnects. A later call connects again, and sees the catalog as it is then.
func (d *Database) Close() { d.session.Close() }

func (d *Database) scan(ctx context.Context, table string, only []contract.Among, row func(*event.Change) error) error {
	d.session.Only = only
	err := d.scanner.Scan(contract.WithScanSession(ctx, &d.session), table, row)
	if err != nil {
		d.Close()
	}
	return err
}

// A job is one call of Compare.
type job struct {
	Options
	from, to *Database
	cancel   context.CancelCauseFunc
	suspects int // in all tables
}

// Compare compares the pairs, and reports them in order. It reads each pair whole,
// both sides at the same time, and then the suspects of all: the target gets to them
// in the order of the source's commits, so while any are being cleared it is on its way.
func Compare(ctx context.Context, from, to *Database, pairs []Pair, opts Options, report func(Result) error) error {
	j := &job{Options: opts, from: from, to: to}
	ctx, j.cancel = context.WithCancelCause(ctx)
	defer j.cancel(nil)
	var unreported, open []*comparison
	reportEnded := func() (err error) {
		for ; err == nil && len(unreported) > 0 && unreported[0].result.Verdict != ""; unreported = unreported[1:] {
			err = report(unreported[0].result)
		}
		return err
	}
	for _, pair := range pairs {
		c := newComparison(j, pair)
		if err := c.pass(ctx); err != nil {
			return err
		}
		if unreported = append(unreported, c); c.shownEqual() || j.Wait == 0 {
			c.conclude()
		} else {
			open = append(open, c)
		}
		if err := reportEnded(); err != nil {
			return err
		}
	}
	for deadline := time.Now().Add(j.Wait); len(open) > 0; {
		c := slices.MinFunc(open, func(a, b *comparison) int { return a.due.Compare(b.due) })
		if j.OnWait != nil {
			j.OnWait(j.suspects)
		}
		if err := retry.Sleep(ctx, min(time.Until(c.due), time.Until(deadline))); err != nil {
			return err
		}
		last := !time.Now().Before(deadline)
		progress, err := c.advance(ctx)
		if err != nil {
			return err
		}
		if progress {
			deadline, last = time.Now().Add(j.Wait), false
		}
		if c.shownEqual() || last {
			c.conclude()
			open = slices.DeleteFunc(open, func(other *comparison) bool { return other == c })
		}
		if err := reportEnded(); err != nil {
			return err
		}
	}
	return nil
}
