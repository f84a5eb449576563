package verticasink

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/verticadb"
)

const nameRule = "1 to 128 bytes of text"

func validName(name string) bool {
	return name != "" && len(name) <= 128 && utf8.ValidString(name) && !strings.Contains(name, "\x00")
}

func refuse(format string, args ...any) error { return consumer.Permanent(fmt.Errorf(format, args...)) }

// An origin is a table as events name it.
type origin struct{ source, table string }

// A relation is a table in the target.
type relation struct{ schema, name string }

func (r relation) String() string { return r.schema + "." + r.name }
func (r relation) sql() string    { return verticadb.Name(r.schema, r.name) }

func (r relation) folded() relation {
	return relation{verticadb.Fold(r.schema), verticadb.Fold(r.name)}
}

// target returns where the rows of e go.
func (s *settings) target(e *event.Event) (relation, error) {
	r := relation{name: e.Table}
	// Either part may hold a dot, so the schema is asked first.
	if e.Schema != nil && strings.HasSuffix("."+e.Table, "."+e.Schema.Name) {
		r = relation{strings.TrimSuffix(strings.TrimSuffix(e.Table, e.Schema.Name), "."), e.Schema.Name}
	} else if schema, name, ok := strings.Cut(e.Table, "."); ok {
		r = relation{schema, name}
	}
	r.schema = cmp.Or(s.Schema, r.schema, "public")
	to := cmp.Or(s.TargetTables[e.Source+":"+e.Table], s.TargetTables[e.Table])
	if schema, name, ok := strings.Cut(to, "."); ok {
		r = relation{schema, name}
	} else if to != "" {
		r.name = to
	}
	if !validName(r.schema) || !validName(r.name) || r.folded() == s.cursors().folded() {
		return r, refuse("%q is reserved, or its parts are not %s; give another name with target_tables.%s", r, nameRule, e.Table)
	}
	return r, nil
}
