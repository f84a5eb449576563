package live

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/codec/rowstruct"
	"github.com/walrill/walrill/internal/engine/wake"
	"github.com/walrill/walrill/sources"
)

// A read's error is one of these, with its cause.
var (
	// ErrNotFilled reports a table that has never had all of its rows. It shows none.
	ErrNotFilled = errors.New("is not filled")
	// ErrStale reports a table that is not being kept current. It shows the rows as they
	// were when it last was.
	ErrStale = errors.New("is stale")
)

// Config says which table to keep.
type Config struct {
	// Source is the name given to Capture.
	Source string
	// Table is the table's name, such as "prices" or "public.prices". It needs a key. What
	// counts is the name, as for a query: a table that takes it over is the one kept.
	Table string
	// Name is its name as a consumer. The default is live-SOURCE-TABLE.
	Name string
}

// A Table is a map from the keys of a source's table to its rows. It is safe for
// concurrent use.
//
// V is a struct, as for package typed, with a column for every field. K is the type
// of the key's column, or a struct with a field for each of them. A key is looked up as
// the database spells it, whatever its collation.
type Table[K comparable, V any] struct {
	config Config
	decoders[K, V]

	running atomic.Bool
	view    atomic.Pointer[view[K, V]]
	changed wake.Signal // fires after view has
}

// A view is what readers get. It never changes.
type view[K comparable, V any] struct {
	rows Rows[K, V]
	err  error
	run  *run[K, V] // nil unless one has been filled, and goes on
}

var unfitForName = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// New returns a table with no rows, which Run fills.
func New[K comparable, V any](config Config) *Table[K, V] {
	if config.Name == "" {
		config.Name = fmt.Sprintf("live-%.95s", unfitForName.ReplaceAllString(config.Source+"-"+config.Table, "_"))
	}
	t := &Table[K, V]{config: config, decoders: decoders[K, V]{rowstruct.New[K](), rowstruct.New[V]()}}
	t.view.Store(new(view[K, V]))
	t.withhold(passing{errors.New("its Run has not started")}, nil)
	return t
}

func (t *Table[K, V]) validate() error {
	switch key := reflect.TypeFor[K](); {
	case t.config.Source == "" || t.config.Table == "":
		return fmt.Errorf("%w: a live table needs a Source and a Table", walrill.ErrInvalidOption)
	case !byValue(key):
		return fmt.Errorf("%w: %s holds a pointer, so no two keys would be equal; use a string or a number", walrill.ErrInvalidOption, key)
	}
	return nil
}

func (t *Table[K, V]) show(v *view[K, V]) {
	t.view.Store(v)
	t.changed.Fire()
}

// withhold leaves readers with the rows that they have, and says why.
func (t *Table[K, V]) withhold(cause error, r *run[K, V]) {
	rows, state := t.view.Load().rows, ErrStale
	if rows.root == nil {
		state = ErrNotFilled
	}
	t.show(&view[K, V]{rows, fmt.Errorf("live table %q %w: %w", t.config.Table, state, cause), r})
}

// Get returns the row with a key. It does not block, and its error is that of Rows.
func (t *Table[K, V]) Get(key K) (row V, found bool, err error) {
	v := t.view.Load()
	row, found = v.rows.Get(key)
	return row, found, v.err
}

// Rows returns the table as it is now, to iterate over or for lookups that must agree.
// It copies nothing and does not block.
//
// The error is [ErrNotFilled] or [ErrStale], with which the rows are the last that were right.
func (t *Table[K, V]) Rows() (Rows[K, V], error) {
	v := t.view.Load()
	return v.rows, v.err
}

// syncPause is how long Sync leaves between two questions to the source.
const syncPause = 50 * time.Millisecond

// Sync returns once the table has all that its database held at the call. So it waits
// for the first fill and, called after a commit, lets a program read its own write. It
// costs a round trip to the database, and waits for any reload of that source's tables.
//
// It waits out what passes by itself, such as a lost connection. Where somebody must act,
// as when a row does not fit V, it returns the error of Rows. Run need not have started.
func (t *Table[K, V]) Sync(ctx context.Context) error {
	for {
		var v *view[K, V]
		err := t.changed.Until(ctx, func() bool { v = t.view.Load(); return v.run != nil || lasts(v.err) })
		if err == nil && v.run != nil {
			err = v.run.catchUp(ctx)
		}
		switch v = t.view.Load(); {
		case err != nil && v.err != nil:
			return fmt.Errorf("%w, while %w", err, v.err)
		case err != nil:
			return err
		case v.err == nil || lasts(v.err):
			return v.err
		}
		if err := retry.Sleep(ctx, syncPause); err != nil {
			return fmt.Errorf("%w, while %w", err, v.err)
		}
	}
}

func lasts(err error) bool {
	_, passes := errors.AsType[passing](err)
	return err != nil && !passes
}

// catchUp returns once the view is as of the present.
func (r *run[K, V]) catchUp(ctx context.Context) error {
	end, err := r.eng.WaitSource(ctx, r.config.Source)
	if err == nil || errors.Is(err, sources.ErrHeldBack) {
		err = r.eng.Wait(ctx, r.config.Name, end)
	}
	if err == nil && r.view.Load().err != nil {
		r.look() // the cause may be gone
	}
	return err
}
