package cdcworker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/base/suggest"
	"github.com/walrill/walrill/internal/codec/wrapping"
	"github.com/walrill/walrill/internal/engine/refill"
	"github.com/walrill/walrill/metastore"
	"github.com/walrill/walrill/wal"
)

// ErrRefillPending reports a consumer that has reached Until, and is not right
// without the refill that it has asked for.
var ErrRefillPending = errors.New("it has asked for a refill, which comes after where it was to stop; run it again once its sources have sent that")

// A deliverer is a turn as its destination sees it.
type deliverer struct {
	t *turn

	mu       sync.Mutex
	steps    *wrapping.Steps // which a Resume may still be collecting, until settled
	settled  bool
	reported bool
	// asked has the tables whose refills have not begun, by ID or else by name.
	asked map[wrapping.Table]bool
	// begun is where a refill last began. A batch that is retried begins none anew.
	begun event.Position
}

func (d *deliverer) Report(r contract.TableReport) {
	r = contract.TableReport{Held: slices.Clone(r.Held), Reloading: slices.Clone(r.Reloading), Parked: slices.Clone(r.Parked), Untended: slices.Clone(r.Untended)}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.t.mu.Lock()
	defer d.t.mu.Unlock()
	d.t.state.Tables, d.reported = r, true
}

// resumed follows a Resume that succeeded. It drops the report of an earlier turn,
// unless this destination has made its own.
func (d *deliverer) resumed() {
	d.mu.Lock()
	reported := d.reported
	d.settled = true
	d.mu.Unlock()
	if !reported {
		d.Report(contract.TableReport{})
	}
}

// collect returns the context under which a Resume tells the consumer's wrappers.
func (d *deliverer) collect(ctx context.Context, steps *wrapping.Steps) context.Context {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.settled {
		d.steps = steps
	}
	return wrapping.Collect(ctx, steps)
}

func (d *deliverer) Refill(ref contract.TableRef) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ask(wrapping.Table{Source: ref.Source, Name: d.steps.Origin(ref.Table), ID: ref.ID})
}

// ask needs d.mu.
func (d *deliverer) ask(table wrapping.Table) error {
	key := table
	if table.ID != "" {
		key.Name = ""
	}
	if d.asked[key] {
		return nil
	}
	orders, err := d.t.planner(*d.steps).Tables(table)
	if err == nil {
		err = d.t.post(orders)
	}
	if err == nil {
		err = d.t.settle()
	}
	if err != nil {
		return err
	}
	d.t.cfg.Logger.Info("asking for a refill", "source", table.Source, "table", table.Name)
	d.asked[key] = true
	return nil
}

// see takes a batch that is about to be delivered. A consumer that is not told of a
// rename has the table's rows under the old name only, and so is sent them again.
func (d *deliverer) see(b *batch) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := 0; len(d.asked) > 0 && i < len(b.events); i++ {
		if e := &b.events[i]; e.Op == event.Truncate && e.Position > d.begun {
			d.begun = e.Position
			delete(d.asked, wrapping.Table{Source: e.Source, Name: e.Table})
			delete(d.asked, wrapping.Table{Source: e.Source, ID: contract.RefOf(e).ID})
		}
	}
	for _, e := range b.renamed {
		if !d.steps.Passes(e) {
			continue
		}
		err := d.ask(wrapping.Table{Source: e.Source, Name: e.Table, ID: contract.RefOf(&e).ID})
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return nil
}

func (w *Worker) planner(steps wrapping.Steps) refill.Planner {
	return refill.Planner{Dir: w.dir, Consumer: w.cfg.Name, Steps: steps, Needed: true}
}

func (w *Worker) post(orders []refill.Order) error {
	if err := refill.Post(w.dir, orders...); err != nil {
		return fmt.Errorf("asking for a refill: %w", err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.totals.refills++
	return nil
}

// postOwed posts the orders that were saved with the cursor.
func (t *turn) postOwed() error {
	owed := t.status(0).Owed
	if len(owed) == 0 {
		return nil
	}
	if err := t.post(owed); err != nil {
		return err
	}
	t.unfilled = t.unfilled || slices.ContainsFunc(owed, func(o refill.Order) bool { return o.Needed })
	t.mu.Lock()
	t.state.Owed = nil
	t.mu.Unlock()
	t.nudge.Ring()
	return nil
}

// refillAll plans a refill of the tables that patterns select, or of all.
func (t *turn) refillAll(ctx context.Context, steps wrapping.Steps, patterns []string) ([]refill.Order, error) {
	orders, err := t.planner(steps).Sources(patterns)
	if err != nil || !steps.Takes("") {
		return orders, err
	}
	if host, err := t.dir.PublishedHost(); err != nil || host.Appended {
		return nil, errors.Join(err, refill.ErrHost)
	}
	// A host that has not said so yet, or was of an earlier release.
	for e, err := range Rows(ctx, t.log) {
		if errors.Is(err, wal.ErrUnavailable) {
			return nil, err
		}
		if err != nil {
			break // delivery reports damage, if it gets there
		}
		if e.Source == "" {
			return nil, refill.ErrHost
		}
	}
	return orders, ctx.Err()
}

// startAtEnd is for a consumer that has nothing, and finds the log's beginning
// deleted. If no refill can make up for that, it returns trimmed.
func (t *turn) startAtEnd(ctx context.Context, steps wrapping.Steps, trimmed error) error {
	orders, err := t.planStartAtEnd(ctx, steps, trimmed)
	if err != nil {
		return err
	}
	t.cfg.Logger.Info("the log's beginning is deleted, so the consumer is filled from its sources")
	return t.pin(ctx, func(c *metastore.Consumer, layout wal.Layout) error {
		c.Position, c.Through = event.Position(layout.End), event.Position(layout.End)
		c.Resumes, c.Stored, c.Moved, c.Owed = t.resumes, "", false, orders
		if c.Wrappers != nil { // it will hold rows of any age
			c.Wrappers = new(*c.Wrappers)
			c.Wrappers.From = 0
		}
		return nil
	})
}

func (t *turn) planStartAtEnd(ctx context.Context, steps wrapping.Steps, trimmed error) ([]refill.Order, error) {
	orders, err := t.refillAll(ctx, steps, nil)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, retry.Permanent(fmt.Errorf("%w; no refill can make up for that: %s", trimmed, err.Error()))
	}
	return orders, err
}

// sendAgain spells the commands that have all of the consumer's rows sent again,
// each followed by &&, and reports whether it alone gets them.
func (w *Worker) sendAgain() (commands string, alone bool) {
	if _, err := w.planner(nil).Sources(nil); err == nil {
		return suggest.Command("snapshot", "--dir", w.dir.Path(), "--consumer", w.cfg.Name) + " && ", true
	}
	return w.everyTable().Reload(w.dir.Path()), false
}

// offerRefill adds the way on for a consumer whose target the log cannot bring up
// to date. It takes a reset, since somebody must agree to go without the changes between.
func (w *Worker) offerRefill(err error) error {
	if !errors.Is(err, wal.ErrTrimmed) && !errors.Is(err, errOtherHistory) {
		return err
	}
	reset := suggest.Command("consumer", "reset", "--dir", w.dir.Path(), "--name", w.cfg.Name, "--create", "--after", "newest")
	commands, alone := w.sendAgain()
	switch commands = strings.TrimSuffix(commands, " && "); {
	case commands == "":
		return fmt.Errorf("%w\nTo go on without the changes so far: %s", err, reset)
	case alone:
		return fmt.Errorf("%w\nTo fill it afresh from its sources, run this and start again: %s && %s", err, reset, commands)
	}
	return fmt.Errorf("%w\nTo fill it afresh, by a snapshot that every consumer gets, run this and start again: %s && %s", err, reset, commands)
}
