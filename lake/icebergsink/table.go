package icebergsink

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/lake/internal/icetable"
	"github.com/walrill/walrill/lake/internal/keyindex"
)

const (
	// stateProperty holds a table's state, as JSON. A snapshot's summary would not
	// do: another writer's compaction and expiry leave none of ours.
	stateProperty = "walrill.state"
	// cursorSummary shows readers where in the log a snapshot stands.
	cursorSummary = "walrill.cursor"
)

// A state is what each commit of a table records.
type state struct {
	Version  int    `json:"version"`
	Origin   origin `json:"origin"` // as it was when the table was made
	Log      string `json:"log"`
	Consumer string `json:"consumer"`
	Applied  mark   `json:"applied"` // the last of its events

	Shape *shape `json:"shape"` // of what readers see; nil while another's table is being replaced
	// Stage is the shape of a reload that is under way. That goes to a branch, and
	// readers have the old rows and columns until one commit replaces them.
	Stage *shape `json:"stage,omitempty"`
	// HasRows is as of the last commit, on the branch that it went to.
	HasRows bool `json:"has_rows,omitempty"`
	// Copying says that a first copy has not ended, so a change may find no row.
	Copying bool `json:"copying,omitempty"`
	// Hiding says that the data files have the values of a column which is now hidden.
	Hiding bool `json:"hiding,omitempty"`
}

// A table is the copy of a source's table, with what has yet to be committed to it.
type table struct {
	*entry
	settings *settings
	lake     *icetable.Lake

	ice      *icetable.Table // nil if there is no copy
	loss     string          // why only a truncate can put the copy right, if that is so
	seen     event.Position  // of its last event in this session
	placed   bool            // Want is this session's
	misnamed string          // why the copy cannot have that name

	state  state
	had    mark          // state.Applied, as it is committed: a wrapper may make several events of one
	shown  *shape        // state.Shape, as it is committed
	lastID int           // the highest field id that is given out
	layout *layout       // of the last row, or nil
	schema *event.Schema // likewise

	buffer  buffer
	content *icetable.Content          // nil until it is needed
	indexes map[string]*keyindex.Index // by name
	output  *output                    // the data file that is being written, if any

	changed  bool // since the last commit
	emptied  bool // content owes nothing to what is committed
	begun    bool // the next commit's base is fixed
	warned   bool // of rows that it lacks
	untended bool // it has had a commit, and no upkeep since
}

// A lossError says why a table must be loaded again, in words that follow its name.
type lossError string

func (e lossError) Error() string { return string(e) }

// attach makes ice the copy, as it is committed.
func (t *table) attach(ice *icetable.Table) error {
	t.discard()
	t.ice, t.UUID, t.Name, t.lastID = ice, ice.ID(), ice.Name, ice.Metadata.LastColumnID()
	t.state, t.layout, t.changed = state{}, nil, false
	_, err := readProperty(ice, stateProperty, &t.state)
	t.had, t.shown, t.loss = t.state.Applied, t.state.Shape, t.findLoss()
	return err
}

const wasEmptied = "was emptied, and not by Walrill"

// findLoss looks for what others have done to the table. Rows that they add or delete are their affair.
func (t *table) findLoss() string {
	switch {
	case t.state.Stage != nil && !t.ice.Has(icetable.Stage):
		return "has lost the branch that took its reload"
	case t.state.Stage == nil && t.ice.RolledBack():
		return "was rolled back"
	case t.state.Stage == nil && t.state.HasRows && t.ice.SeemsEmpty():
		return wasEmptied
	}
	return ""
}

// checkFormat refuses a table that no commit could leave as its owner wants it.
func (t *table) checkFormat() error {
	const remedy = "; drop it, and Walrill will load it again"
	m := t.ice.Metadata
	if m.Version() != 2 && m.Version() != 3 {
		return halt("%s has format version %d, and Walrill writes 2 and 3"+remedy, t.ice.Name, m.Version())
	}
	if slices.ContainsFunc(m.PartitionSpecs(), func(spec iceberg.PartitionSpec) bool { return spec.NumFields() > 0 }) {
		return halt("%s is partitioned, or has been, and Walrill writes no partitions"+remedy, t.ice.Name)
	}
	if t.shown != nil && !t.shown.matches(m.CurrentSchema()) {
		return halt("the columns of %s were changed, and not by Walrill; undo that, or else"+remedy[1:], t.ice.Name)
	}
	return nil
}

// discard drops all rows that are in memory, and with them the means to commit.
func (t *table) discard() {
	if t.output != nil {
		t.output.Close()
	}
	t.buffer, t.output, t.content, t.indexes, t.emptied, t.begun = buffer{}, nil, nil, nil, false, false
}

func (t *table) empty() {
	t.discard()
	t.content, t.emptied, t.changed, t.loss, t.state.Hiding = new(icetable.Content), true, true, "", false
}

// holdFor holds the table if err is a loss. It returns any other error.
func (t *table) holdFor(err error, at mark) error {
	if err == nil {
		return nil
	} else if loss, ok := errors.AsType[lossError](err); ok {
		t.hold(string(loss), at)
	} else if errors.Is(err, icetable.ErrUnreadable) {
		t.hold("cannot be read, since "+err.Error(), at)
	} else {
		return err
	}
	if t.ice == nil {
		return nil
	}
	return t.attach(t.ice) // it stays at its last commit
}

func (t *table) hold(cause string, at mark) {
	if applied := t.state.Applied; applied.covers(&event.Event{History: at.History, Position: at.Position}) {
		at = applied
	}
	t.Hold = &hold{Cause: cause, Since: at, unasked: true}
}

// isHeld reports whether e is to be left out, and notes the truncate that ends that.
func (t *table) isHeld(e *event.Event) bool {
	if h := t.Hold; h != nil && !h.over {
		h.over = e.Op == event.Truncate && !h.Since.covers(e)
		return !h.over
	}
	return false
}

func (t *table) askRefill(ctx context.Context) error {
	deliverer := contract.DelivererOf(ctx)
	if deliverer == nil || t.Source == "" {
		return errors.ErrUnsupported
	}
	if err := deliverer.Refill(contract.TableRef{Source: t.Source, Table: t.Table, ID: t.ID}); err != nil {
		return fmt.Errorf("asking for a refill of %s: %w", t.origin, err)
	}
	t.Hold.unasked = false
	t.settings.Logger.Warn("a target table takes no changes until it is refilled", "table", t.Want.String(), "cause", "it "+t.Hold.Cause)
	return nil
}

// shape returns that of the rows which are being written.
func (t *table) shape() *shape { return cmp.Or(t.state.Stage, t.state.Shape, new(shape)) }

func (t *table) branch() string {
	if t.state.Stage != nil {
		return icetable.Stage
	}
	return icetable.Main
}

func (t *table) apply(ctx context.Context, e *event.Event) error {
	switch again := t.had.reaches(e); {
	case again && t.had.covers(e):
		return nil
	case e.Op == event.Truncate:
		t.truncate(e)
	case t.loss != "":
		return lossError(t.loss)
	case again && e.Source != "":
		return lossError("is ahead of where its consumer was reset to")
	case again && len(t.shape().Key) == 0:
		return nil // it would double a row
	}
	if err := t.fit(ctx, e); err != nil {
		return err
	}
	t.state.Applied, t.changed = markOf(e), true
	switch e.Op {
	case event.Truncate:
	case event.DDL:
		t.state.Copying = t.state.Copying || e.DDL.Has(event.TableCreated)
		t.state.Hiding = t.state.Hiding || e.DDL.Has(event.ColumnHidden)
	case event.Loaded:
		return t.loaded(ctx)
	default:
		return t.buffer.add(t.layout, e)
	}
	return nil
}

func (t *table) truncate(e *event.Event) {
	if e.Snapshot&event.SnapshotReload != 0 {
		t.state.Shape, t.state.Stage, t.state.Copying = t.shown, t.shape(), false
	} else if e.Tx == nil && t.ID != "" { // a snapshot's, whose end may not be announced
		t.state.Shape, t.state.Stage, t.state.Copying = t.shape(), nil, true
	}
	t.empty()
	t.layout, t.had = nil, mark{}
}

// loaded has the next commit put a reload's rows in the place of the old.
func (t *table) loaded(ctx context.Context) error {
	if t.state.Stage != nil || t.state.Copying {
		// While it is still known what these changes could expect.
		if err := t.spill(ctx); err != nil {
			return err
		}
	}
	if t.state.Copying = false; t.state.Stage != nil {
		t.state.Shape, t.state.Stage = t.state.Stage, nil
	}
	return nil
}

// fit gives the table the columns of e.
func (t *table) fit(ctx context.Context, e *event.Event) error {
	if t.layout != nil && e.Schema == t.schema && e.Op != event.DDL && (e.Schema != nil || t.layout.Document && (len(e.Key) > 0) == (len(t.layout.Key) > 0)) {
		return nil
	}
	if e.Schema == nil && (e.Op == event.Truncate || e.Op.OfTable()) {
		return nil // it tells nothing of the columns
	}
	was, wanted := t.shape(), describe(e)
	sh, err := was.follow(wanted, e, &t.lastID, true)
	if _, lost := errors.AsType[lossError](err); lost || err == nil && !sh.equal(was) {
		if err := t.spill(ctx); err != nil {
			return err
		}
		if err := t.finishFile(ctx); err != nil {
			return err
		}
		if lost && t.content.Live() == 0 {
			t.content.Remove(slices.Clone(t.content.Files))
			sh, err = was.follow(wanted, e, &t.lastID, false)
		}
		if t.layout = nil; err == nil && t.state.Stage != nil {
			t.state.Stage = sh
		} else if err == nil {
			t.state.Shape = sh
		}
	}
	if err != nil {
		return err
	}
	t.schema = e.Schema
	t.currentLayout()
	return nil
}

func (t *table) currentLayout() *layout {
	if t.layout == nil {
		t.layout = newLayout(t.shape())
	}
	return t.layout
}

// begin fixes the base of the next commit. That is done as late as can be, so that it
// follows what other writers have committed, such as a compaction.
func (t *table) begin(ctx context.Context) (err error) {
	if t.begun {
		return nil
	}
	recorded, lastID := t.ice.Property(stateProperty), t.ice.Metadata.LastColumnID()
	moved, err := t.ice.Refresh(ctx)
	if err != nil {
		return err
	}
	if t.ice.Property(stateProperty) != recorded || t.ice.Metadata.LastColumnID() != lastID {
		return fmt.Errorf("another writer has changed the cursor or the columns of %s meanwhile", t.ice.Name)
	}
	err = t.readBase(ctx, moved)
	t.begun = err == nil
	return err
}

// readBase makes sure that the table, as it was last loaded, can be committed to.
func (t *table) readBase(ctx context.Context, moved bool) (err error) {
	if err := t.checkFormat(); err != nil {
		return err
	}
	if !t.emptied && (moved || t.content == nil) {
		if loss := t.findLoss(); loss != "" {
			return lossError(loss)
		}
		if t.content, err = t.ice.Read(ctx, t.branch()); err != nil {
			return err
		}
		if t.content.Live() == 0 && t.state.HasRows {
			return lossError(wasEmptied)
		}
	}
	return nil
}

func (t *table) commit(ctx context.Context) error {
	if err := t.spill(ctx); err != nil {
		return err
	}
	t.buffer = buffer{}
	return t.commitFiles(ctx, false)
}

func (t *table) commitFiles(ctx context.Context, compacts bool) error {
	if err := t.finishFile(ctx); err != nil {
		return err
	}
	t.state.HasRows = t.content.Live() > 0
	text, err := json.Marshal(t.state)
	if err != nil {
		return err
	}
	err = t.ice.Commit(ctx, icetable.Change{
		Branch: t.branch(), Content: t.content, Fields: t.shape().icebergFields(), Compacts: compacts, Retention: t.settings.SnapshotRetention,
		Properties: iceberg.Properties{stateProperty: string(text)},
		Summary:    iceberg.Properties{cursorSummary: string(t.state.Applied.History.At(t.state.Applied.Position))},
	})
	t.had, t.shown = t.state.Applied, t.state.Shape
	t.changed, t.emptied, t.begun, t.untended = false, false, false, true
	return err
}
