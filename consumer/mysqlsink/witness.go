package mysqlsink

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"

	"github.com/walrill/walrill/internal/conn/myconn"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
)

// A table that is restored from an older dump has the comment that it had, and a new time
// of creation. So does one that was only altered or optimized. To tell the two apart,
// each commit records that time and the last change, which an older dump lacks.

// A witness is the last change to a table, as far as short values tell it.
type witness struct {
	Cells map[string][]byte `json:"cells"` // by column; nil is NULL
	Gone  bool              `json:"gone,omitempty"`
}

const maxWitnessCell = 255

// lastChange is what a layout keeps for its witness.
type lastChange struct {
	row  sqlsink.Row // empty if nothing can be said of it
	gone bool        // then row is a key
}

func (l *layout) remember(row sqlsink.Row, gone bool) {
	if l.last = (lastChange{l.last.row[:0], gone}); !gone || len(l.Key) > 0 {
		l.last.row = append(l.last.row, row...)
	}
}

// witness returns the last change in SQL. Where others write rows too, there is none.
func (l *layout) witness() string {
	if len(l.last.row) == 0 || l.Watched || l.Shared || l.Pooled {
		return "NULL"
	}
	w, columns := witness{map[string][]byte{}, l.last.gone}, l.All
	if w.Gone {
		columns = l.Key
	}
	for n, cell := range l.last.row.Cells(nil) {
		switch c := &l.columns[columns[n]]; {
		case cell.IsNull():
			w.Cells[c.Name] = nil
		case !cell.IsKept() && len(cell.Text()) <= maxWitnessCell:
			w.Cells[c.Name] = cell.Text()
		case c.IsKey:
			return "NULL"
		}
	}
	text, _ := json.Marshal(w) // plain data always can be
	return myconn.Text(string(text))
}

// hear marks t as another table than the recorded one, if it lacks the last change.
func (t *table) hear(ctx context.Context, recorded string) error {
	var w witness
	if err := json.Unmarshal([]byte(recorded), &w); err != nil {
		return err
	}
	if err := t.readColumns(ctx); err != nil {
		return err
	}
	var terms []string
	for name, text := range w.Cells {
		a := t.info.Attribute(name)
		if a == nil && w.Gone {
			return nil
		} else if a != nil && !a.Generated { // the user may have dropped or renamed it
			c := t.column(sqlsink.Column{Attribute: *a})
			c.bare = c.bare && len(bytes.Trim(text, "0123456789.e+-")) == 0 // the column may have had another type
			terms = append(terms, string(c.appendMatch(nil, text)))
		}
	}
	if len(terms) == 0 {
		return nil
	}
	defer t.conn.patiently()()
	// The record must still have it: another sink may have changed the row since.
	found, err := t.conn.value(ctx, "SELECT EXISTS (SELECT 1 FROM "+t.sql()+" WHERE "+strings.Join(terms, " AND ")+") FROM "+
		t.conn.settings.Owners+t.conn.recordOf(t.info.Name)+" AND witness = "+myconn.Text(recorded))
	if found != "" && (found == "1") == w.Gone {
		t.info.TableID = -t.info.ID
	}
	return err
}

// dismissWitness comes before we change rows or names in a way that the witness does not know of.
func (t *table) dismissWitness(ctx context.Context) error {
	if err := t.conn.UndoWrites(ctx); err != nil {
		return err
	}
	return t.conn.note(ctx, t.info.Name, "witness = NULL")
}
