package icebergsink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/lake/internal/catalog"
	"github.com/walrill/walrill/lake/internal/icetable"
)

// A table is renamed only after the inventory has the name that it wants. So whatever
// a crash cuts short, it has that name, its old one, or the one in between.

// aside is where a table waits while two swap their names.
func (e *entry) aside() catalog.Name {
	return catalog.Name{Namespace: e.Want.Namespace, Table: "walrill_moving_" + digest(e.UUID)}
}

// locate loads the copy of a table that the inventory lists.
func (t *table) locate(ctx context.Context, log string) error {
	if t.UUID == "" {
		return nil
	}
	t.loss = "is gone"
	names := []catalog.Name{t.Name}
	if t.Want != t.Name {
		names = append(names, t.Want, t.aside())
	}
	for _, name := range names {
		ice, err := t.lake.Load(ctx, name)
		if errors.Is(err, catalog.ErrNoTable) || err == nil && ice.ID() != t.UUID {
			continue
		} else if err != nil {
			return err
		}
		var st state
		if found, err := readProperty(ice, stateProperty, &st); err != nil {
			return err
		} else if !found || st.Log != log {
			t.loss = "is no longer this data directory's"
			return nil
		}
		return t.attach(ice)
	}
	return nil
}

// provide gives t a copy: a new one, one that a crash left unlisted, or another's.
func (s *session) provide(ctx context.Context, t *table, e *event.Event) error {
	name := t.Want
	if name.Table == "" || name == s.inventoryName() {
		return halt("no table can be called %q; give it another name with the parameter target_tables.%s", name, e.Table)
	}
	if holder := s.holderOf(name); holder != nil && holder.Source != t.Source {
		return errTaken(name, holder.origin, e)
	} else if holder != nil {
		// Its holder is to be parked or renamed. After a crash, this name is found again.
		name.Table = "walrill_moving_" + digest(t.origin, e.History.Log(), e.Position)
	}
	fresh := state{Version: formatVersion, Origin: t.origin, Log: e.History.Log(), Consumer: s.Name}
	ice, err := s.lake.Load(ctx, name)
	if errors.Is(err, catalog.ErrNoTable) {
		return t.create(ctx, name, fresh, e)
	} else if err != nil {
		return err
	}
	var found state
	ours, err := readProperty(ice, stateProperty, &found)
	switch sameLog := ours && found.Log == fresh.Log; {
	case err != nil:
		return err
	case sameLog && found.Origin.identity() != t.identity():
		return errTaken(name, found.Origin, e)
	case sameLog && found.Consumer == s.Name:
		return t.attach(ice)
	case s.OnExistingRows == ExistingRowsReplace:
		return t.takeOver(ice, fresh)
	case sameLog: // its rows have passed other wrappers
		return halt("%s belongs to consumer %q; go on under that name, or add on_existing_rows=replace to the target's URL, which loads the table afresh; to keep both, "+elsewhere, name, found.Consumer, e.Table)
	case ours:
		return halt("%s already holds %s from another data directory; if that directory is gone, add on_existing_rows=replace to the target's URL, which loads the table afresh; if not, "+elsewhere, name, found.Origin, e.Table)
	}
	return halt("%s is a table that Walrill did not make; to replace its rows and columns, add on_existing_rows=replace to the target's URL; to keep it, "+elsewhere, name, e.Table)
}

const elsewhere = "send this one elsewhere with the parameter namespace or target_tables.%s"

func errTaken(name catalog.Name, holder origin, e *event.Event) error {
	return halt("%s already holds %s; "+elsewhere, name, holder, e.Table)
}

func (s *session) holderOf(name catalog.Name) *table {
	if i := slices.IndexFunc(s.tables, func(t *table) bool { return t.ice != nil && t.Name == name }); i >= 0 {
		return s.tables[i]
	}
	return nil
}

func (t *table) create(ctx context.Context, name catalog.Name, st state, e *event.Event) error {
	lastID := 0
	sh, err := new(shape).follow(describe(e), e, &lastID, false)
	if err != nil {
		return err
	}
	st.Shape = sh
	text, err := json.Marshal(st)
	if err != nil {
		return err
	}
	ice, err := t.lake.Create(ctx, name, iceberg.NewSchema(0, sh.icebergFields()...), t.settings.formatVersion(), iceberg.Properties{stateProperty: string(text)})
	if err != nil {
		return err
	}
	t.settings.Logger.Info("created a table", "table", t.Want.String())
	return t.attach(ice)
}

// takeOver has the next commit replace all that a table holds.
func (t *table) takeOver(ice *icetable.Table, st state) error {
	t.ice, t.UUID, t.Name, t.state, t.lastID = ice, ice.ID(), ice.Name, st, ice.Metadata.LastColumnID()
	t.had, t.shown = mark{}, nil
	t.empty()
	t.settings.Logger.Warn("replacing a table that was there before", "table", t.Name.String())
	return t.checkFormat()
}

// park keeps the copy of a table that its source has dropped, under a name that is out of the way.
func (s *session) park(t *table) {
	delete(s.live, t.identity())
	s.recent, t.Dropped = nil, true
	t.Want.Table = fmt.Sprintf("walrill_parked_%s_%s", strings.ToValidUTF8(t.Want.Table[:min(len(t.Want.Table), maxNameBytes)], ""), digest(t.UUID))
}

// displace parks each table under whose name a source has since sent another, as after its
// database was replaced. It comes back if it turns out to have been renamed.
func (s *session) displace() {
	latest := map[origin]*table{}
	for _, t := range s.tables {
		name := origin{Source: t.Source, Table: t.Table}
		switch other := latest[name]; {
		case t.Dropped:
		case other == nil:
			latest[name] = t
		default:
			if other.seen < t.seen {
				latest[name], t = t, other
			}
			s.park(t)
			t.Displaced, s.live[t.identity()] = true, t
		}
	}
}

// followConfig gives the tables the names that the settings now ask for. It does not wait
// for a table's next change, which may never come.
func (s *session) followConfig(ctx context.Context) error {
	moved := false
	for _, t := range s.tables {
		if want := s.place(t.Source, t.Table, &event.Schema{Name: t.Bare}); want != t.Want && !t.Dropped {
			t.Want, moved = want, true
		}
	}
	if moved {
		if err := s.save(ctx); err != nil {
			return err
		}
	}
	return s.settleNames(ctx)
}

// settleNames gives each table the name that the inventory says it wants.
func (s *session) settleNames(ctx context.Context) error {
	var pending []*table
	for _, t := range s.tables {
		if t.misnamed = ""; t.ice != nil && t.Name != t.Want {
			pending = append(pending, t)
		}
	}
	for len(pending) > 0 {
		i := slices.IndexFunc(pending, func(t *table) bool { return !slices.Contains(pending, s.holderOf(t.Want)) })
		var t *table
		var to catalog.Name
		if i >= 0 {
			t, to = pending[i], pending[i].Want
			pending = slices.Delete(pending, i, i+1)
		} else { // each wants the name of another
			t = s.holderOf(pending[0].Want)
			to = t.aside()
		}
		if err := t.rename(ctx, to); err != nil {
			return err
		} else if t.misnamed != "" {
			pending = slices.DeleteFunc(pending, func(other *table) bool { return other == t })
		} else if err := s.save(ctx); err != nil {
			return err
		}
	}
	return nil
}

// rename sets t.misnamed if somebody has to make way first.
func (t *table) rename(ctx context.Context, to catalog.Name) error {
	_, err := t.lake.Catalog.Load(ctx, to)
	if err == nil {
		t.misnamed = "another table has that name; drop or rename that, or choose another name with the parameter target_tables." + t.Table
		return nil
	} else if errors.Is(err, catalog.ErrNoTable) {
		err = t.lake.Catalog.Rename(ctx, t.Name, to)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		t.misnamed = "the catalog cannot rename tables; drop it and start Walrill again, which loads it afresh if its source still has it"
		return nil
	} else if err != nil {
		return fmt.Errorf("renaming %s to %s: %w", t.Name, to, err)
	}
	t.settings.Logger.Info("renamed a table", "from", t.Name.String(), "to", to.String())
	t.Name, t.ice.Name = to, to
	return nil
}
