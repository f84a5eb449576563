package icebergsink

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/lake/internal/catalog"
	"github.com/walrill/walrill/lake/internal/icetable"
)

// inventoryProperty holds an inventory, as JSON, on a table that never has rows.
const inventoryProperty = "walrill.inventory"

// formatVersion is that of the JSON in both properties.
const formatVersion = 1

// An inventory is what a consumer has in a catalog.
type inventory struct {
	Version int `json:"version"`
	// Cursor is of an event up to which every table has committed, or is held.
	Cursor event.Cursor `json:"cursor"`
	// Superseded has the logs that on_existing_rows=replace has put out of use, so
	// that two data directories never take turns.
	Superseded []string `json:"superseded,omitempty"`
	Tables     []*entry `json:"tables"`

	ice *icetable.Table // nil before the first save
}

// An entry is a source's table, as of the inventory's cursor.
type entry struct {
	origin
	// Bare is its name with no namespace, if its source says that.
	Bare string `json:"bare,omitempty"`

	UUID string       `json:"uuid,omitempty"` // of its copy, once it has had one
	Name catalog.Name `json:"name"`           // that the copy has, unless a rename was cut short
	Want catalog.Name `json:"want"`           // that it should have

	Dropped bool `json:"dropped,omitempty"`
	// Displaced says that it only seems dropped: another table has come under its name.
	Displaced bool  `json:"displaced,omitempty"`
	Hold      *hold `json:"hold,omitempty"`
}

// An origin names a table of a source.
type origin struct {
	Source string `json:"source"`
	ID     string `json:"id,omitempty"` // see event.Schema
	Table  string `json:"table"`
	// Routed says that Table is a wrapper's choice, which may make several tables of one.
	Routed bool `json:"routed,omitempty"`
}

func originOf(e *event.Event) origin {
	o := origin{Source: e.Source, Table: e.Table}
	if s := e.Schema; s != nil && s.ID != "" {
		o.ID, o.Routed = s.ID, !strings.HasSuffix(e.Table, s.Name)
	}
	return o
}

// identity is the same for all names of a table, if it has an ID.
func (o origin) identity() origin {
	if o.ID != "" && !o.Routed {
		o.Table = ""
	}
	return o
}

func (o origin) String() string {
	if o.Source == "" {
		return fmt.Sprintf("the host's table %q", o.Table)
	}
	return fmt.Sprintf("table %q of source %q", o.Table, o.Source)
}

// A hold keeps a table from all changes up to the first truncate after Since.
type hold struct {
	Cause string `json:"cause"`
	Since mark   `json:"since"`

	unasked bool // no refill has been asked for
	over    bool // that truncate has come
}

// A mark is a cursor, taken apart.
type mark struct {
	History  event.History  `json:"history"`
	Position event.Position `json:"position"`
}

func markOf(e *event.Event) mark { return mark{e.History, e.Position} }

// reaches reports whether e is at or before m, in the same log.
func (m mark) reaches(e *event.Event) bool {
	return e.Position <= m.Position && e.History.Log() == m.History.Log()
}

// covers reports whether e was delivered on the way to m. If the consumer has been
// reset since, that is unknown: its directory may be a copy that went another way.
func (m mark) covers(e *event.Event) bool {
	resets := func(h event.History) string { return string(h[strings.LastIndexByte(string(h), '.')+1:]) }
	return m.reaches(e) && resets(m.History) == resets(e.History)
}

var notPlain = regexp.MustCompile(`[^a-z0-9_]`)

func (s *settings) inventoryName() catalog.Name { return s.inventoryOf(s.Name) }

// inventoryOf returns a name that any catalog takes, and that differs for each consumer.
func (s *settings) inventoryOf(consumer string) catalog.Name {
	name := notPlain.ReplaceAllString(consumer, "_")
	if name != consumer {
		name += "_" + digest(consumer)
	}
	return catalog.Name{Namespace: cmp.Or(s.Namespace, "walrill"), Table: "walrill_cursor_" + name}
}

func digest(parts ...any) string {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return fmt.Sprintf("%x", sum[:6])
}

// readProperty decodes JSON that has a version, and reports whether the property is set.
func readProperty(t *icetable.Table, name string, into any) (bool, error) {
	text := []byte(t.Property(name))
	if len(text) == 0 {
		return false, nil
	}
	var header struct{ Version int }
	if err := json.Unmarshal(text, &header); err == nil && header.Version > formatVersion {
		return false, halt("%s was written by a later release of Walrill; use that release", t.Name)
	}
	if err := json.Unmarshal(text, into); err != nil {
		return false, halt("the property %s of %s is damaged: %w; put its old value back, or drop the table", name, t.Name, err)
	}
	return true, nil
}

func loadInventory(ctx context.Context, lake *icetable.Lake, name catalog.Name) (*inventory, error) {
	ice, err := lake.Load(ctx, name)
	if errors.Is(err, catalog.ErrNoTable) {
		return new(inventory), nil
	} else if err != nil {
		return nil, err
	}
	v := &inventory{ice: ice}
	if found, err := readProperty(ice, inventoryProperty, v); err != nil {
		return nil, err
	} else if !found {
		return nil, halt("%s was not made by Walrill, which needs that name for its cursor; give the consumer another name", name)
	}
	return v, nil
}

// supersede starts afresh in log, unless that has itself been superseded. The engine
// then refuses the cursor.
func (v *inventory) supersede(log string) {
	if history, _, err := v.Cursor.Split(); err == nil && log != "" && log != history.Log() && !slices.Contains(v.Superseded, log) {
		v.Cursor, v.Tables, v.Superseded = "", nil, append(v.Superseded, history.Log())
	}
}

// save commits an empty snapshot too, since a commit can require nothing of a property.
func (v *inventory) save(ctx context.Context, lake *icetable.Lake, name catalog.Name) error {
	v.Version = formatVersion
	text, err := json.Marshal(v)
	if err != nil {
		return err
	}
	fields := []iceberg.NestedField{{ID: 1, Name: "unused", Type: iceberg.PrimitiveTypes.String}}
	properties := iceberg.Properties{inventoryProperty: string(text)}
	if v.ice == nil {
		v.ice, err = lake.Create(ctx, name, iceberg.NewSchema(0, fields...), 2, properties)
		return err
	}
	return v.ice.Commit(ctx, icetable.Change{Branch: icetable.Main, Content: new(icetable.Content), Fields: fields, Properties: properties})
}
