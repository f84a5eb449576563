package verticasink

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/conn/verticadb"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
)

// A layout is the core's, with a staging table. It is also its encoder.
type layout struct {
	*sqlsink.Layout
	conn     *conn
	columns  []column
	stage    string
	recorded bool // walrill_tables has what it says of its table
}

func layoutOf(l *sqlsink.Layout) *layout { return l.Encoder.(*layout) }

// Prepare uses a staging table again if it can, since making one commits.
func (t *table) Prepare(ctx context.Context, core *sqlsink.Layout, _ *event.Event) error {
	c, l := t.conn, newLayout(t.conn, core)
	var list []string
	for _, col := range l.stageColumns() {
		list = append(list, verticadb.Name(col.Name)+" "+col.Native)
	}
	columns := strings.Join(list, ", ")
	purpose := qualified(l.Relation) + columns
	if l.stage = c.stages[purpose]; l.stage != "" || len(l.columns) == 0 {
		return nil
	}
	l.stage = fmt.Sprint("walrill_stage_", len(c.stages)+1)
	c.stages[purpose] = l.stage
	return c.define(ctx, fmt.Sprintf("CREATE LOCAL TEMPORARY TABLE %s (%s) ON COMMIT DELETE ROWS", l.stage, columns))
}

func newLayout(c *conn, core *sqlsink.Layout) *layout {
	l := &layout{Layout: core, conn: c}
	for _, col := range core.Columns {
		target, _ := verticadb.ParseType(col.Type) // Check has seen to it
		source := *cmp.Or(col.Field.Source, new(event.Column))
		source.Name = col.Field.Name
		l.columns = append(l.columns, column{source, target})
	}
	core.Encoder = l
	return l
}

// list joins what format makes of some columns: %[1]s is a column's name and %[2]d its index.
func (l *layout) list(indexes []int, format, separator string) string {
	items := make([]string, len(indexes))
	for n, i := range indexes {
		items[n] = fmt.Sprintf(format, verticadb.Name(l.columns[i].source.Name), i)
	}
	return strings.Join(items, separator)
}

// A staging table has these columns:
//
//	op    what to do with the row; -n removes n copies from a table without a key
//	keep  for opPartial, a letter for each column: k if the target's value stays
//	cN    column N of the layout
//	oN    for opPartial, key column N of the row that has the values to keep
const (
	opDelete  = 0
	opPut     = 1
	opPartial = 2
)

// stageColumns returns the columns of the staging table.
func (l *layout) stageColumns() []event.Column {
	columns := []event.Column{{Name: "op", Native: "INT"}, {Name: "keep", Native: fmt.Sprintf("VARCHAR(%d)", len(l.columns))}}
	add := func(prefix string, i int) {
		c := l.columns[i].target
		c.Name = fmt.Sprint(prefix, i)
		columns = append(columns, c)
	}
	for i := range l.columns {
		add("c", i)
	}
	for _, i := range l.Key {
		add("o", i)
	}
	return columns
}

func (l *layout) copyStatement() string {
	var list []string
	for _, c := range l.stageColumns() {
		if list = append(list, verticadb.Name(c.Name)); c.Type == event.Bytes {
			list[len(list)-1] += " FORMAT 'hex'"
		}
	}
	return fmt.Sprintf("COPY %s (%s) FROM STDIN DELIMITER '|' NULL %s ENFORCELENGTH ABORT ON ERROR NO COMMIT",
		l.stage, strings.Join(list, ", "), verticadb.Literal(l.conn.null))
}

func (c *conn) Write(ctx context.Context, b *sqlsink.Batch) error {
	for _, g := range b.Groups {
		if err := c.writeGroup(ctx, b, g); err != nil {
			return fmt.Errorf("writing to %s: %w", g.Layout.Relation, err)
		}
	}
	return nil
}

func (c *conn) writeGroup(ctx context.Context, batch *sqlsink.Batch, g *sqlsink.Group) error {
	l := layoutOf(g.Layout)
	if g.Kind == sqlsink.Checking {
		return c.checkTable(ctx, l)
	}
	var b load
	if g.Kind != sqlsink.Truncating {
		if b = l.encode(g.Fold()); b.rows == 0 {
			return nil
		}
	}
	if c.Written, c.rows[l.Relation].filled = true, b.puts; b.rows == 0 {
		return c.exec(ctx, "DELETE FROM "+qualified(l.Relation)) // TRUNCATE would commit
	}
	if c.staged[l.stage] {
		if err := c.exec(ctx, "DELETE FROM "+l.stage); err != nil {
			return err
		}
	}
	c.staged[l.stage] = true
	loaded, err := c.db.Copy(ctx, l.copyStatement(), b.data)
	if refusal, ok := errors.AsType[*verticadb.DataError](err); ok {
		return l.explain(refusal)
	} else if err != nil {
		return err
	}
	if loaded != b.rows {
		return sqlsink.Refuse("COPY took %d of %d rows", loaded, b.rows)
	}
	lacks, err := l.merge(ctx, b)
	if verticadb.NullRefused(err) {
		return fmt.Errorf("%w; let the column take NULL, or if the source no longer has it, give the column a default or drop it", err)
	} else if err != nil {
		return err
	}
	return batch.Lacks(l.Layout, lacks)
}

// explain gives a staging table's column the name that it has in the target.
func (l *layout) explain(refusal *verticadb.DataError) error {
	if i, err := strconv.Atoi(strings.TrimLeft(refusal.Column, "co")); err == nil && i < len(l.columns) {
		refusal.Column = l.columns[i].source.Name
	}
	return refusal
}

// A load is the input of a COPY.
type load struct {
	data []byte
	rows int64
	puts bool
	// The changes that need a row: those that keep values, and those that remove one with no key.
	partials, removals int
}

func (l *layout) encode(e sqlsink.Effect) load {
	b := load{puts: len(e.Put)+len(e.Patch) > 0, partials: len(e.Patch)}
	var cells, key []sqlsink.Cell
	none := make([]sqlsink.Cell, len(l.columns))
	line := func(op int, keep string, from []sqlsink.Cell) {
		b.data = append(append(strconv.AppendInt(b.data, int64(op), 10), '|'), keep...)
		b.data = append(l.appendCells(l.appendCells(b.data, cells), from), '\n')
		b.rows++
	}
	null, noKey := l.conn.null, none[:len(l.Key)]
	copies := map[string]int{}
	for _, old := range e.Remove {
		if len(l.Key) == 0 {
			copies[string(old)]++
			b.removals++
			continue
		}
		cells, key = append(cells[:0], none...), old.Cells(key[:0])
		for n, i := range l.Key {
			cells[i] = key[n]
		}
		line(opDelete, null, noKey)
	}
	for old, n := range copies {
		cells = sqlsink.Row(old).Cells(cells[:0])
		line(-n, null, nil)
	}
	for _, row := range e.Put {
		cells = row.Cells(cells[:0])
		line(opPut, null, noKey)
	}
	for _, o := range e.Patch {
		cells, key = o.Row.Cells(cells[:0]), o.Old.Cells(key[:0])
		for _, i := range l.Key[len(key):] { // its own key, unless it has moved
			key = append(key, cells[i])
		}
		keep := bytes.Repeat([]byte("-"), len(cells))
		for i, cell := range cells {
			if cell.IsKept() {
				keep[i] = 'k'
			}
		}
		line(opPartial, string(keep), key)
	}
	return b
}

// appendCells appends fields of a COPY, each after its delimiter. It escapes the
// delimiter, line ends and the escape itself.
func (l *layout) appendCells(dst []byte, cells []sqlsink.Cell) []byte {
	for _, cell := range cells {
		if dst = append(dst, '|'); cell == nil || cell.IsNull() || cell.IsKept() {
			dst = append(dst, l.conn.null...)
			continue
		}
		for _, b := range cell.Text() {
			if b == '|' || b == '\n' || b == '\r' || b == '\\' {
				dst = append(dst, '\\')
			}
			dst = append(dst, b)
		}
	}
	return dst
}

// merge moves a load from the staging table to the target. It returns how many
// changes needed a row and found none.
func (l *layout) merge(ctx context.Context, b load) (lacks int, _ error) {
	lacks = b.partials + b.removals
	for _, s := range l.statements(b) {
		n, err := l.conn.db.Exec(ctx, s.sql)
		if err != nil {
			return 0, err
		}
		lacks -= s.finds * int(n)
	}
	return lacks, nil
}

// A statement is a step of a merge.
type statement struct {
	sql   string
	finds int // how many of the needed rows each row that it counts stands for
}

func (l *layout) statements(b load) (all []statement) {
	add := func(finds int, format string, args ...any) {
		all = append(all, statement{fmt.Sprintf(format, args...), finds})
	}
	table, names, staged := qualified(l.Relation), l.list(l.All, "%[1]s", ", "), l.list(l.All, "c%[2]d", ", ")
	putStaged := fmt.Sprintf("INSERT INTO %s (op, %s) SELECT %d,", l.stage, staged, opPut)
	if b.partials > 0 {
		from := l.list(l.Key, "t.%[1]s = s.o%[2]d", " AND ")
		if !l.Shape.Sparse { // where a change to a new row is partial too
			add(1, "SELECT COUNT(*) FROM %s s JOIN %s t ON %s WHERE s.op = %d", l.stage, table, from, opPartial)
		}
		add(0, "%s %s FROM %s s LEFT JOIN %s t ON %s WHERE s.op = %d", putStaged,
			l.list(l.All, `CASE WHEN SUBSTR(s."keep", %[2]d + 1, 1) = 'k' THEN t.%[1]s ELSE s.c%[2]d END`, ", "), l.stage, table, from, opPartial)
	}
	if len(l.Key) > 0 {
		add(0, "DELETE FROM %s WHERE (%s) IN (SELECT %s FROM %s)", table, l.list(l.Key, "%[1]s", ", "), l.list(l.Key, "c%[2]d", ", "), l.stage)
	}
	if b.removals > 0 { // rows have no address, so all copies go and those to spare come back
		add(-1, "%s %s FROM (SELECT s.op, %s, ROW_NUMBER() OVER (PARTITION BY %[3]s) AS nth FROM %s s JOIN %s t ON %s WHERE s.op < 0) copies WHERE nth + op > 0",
			putStaged, staged, l.list(l.All, "s.c%[2]d", ", "), l.stage, table, l.list(l.All, "t.%[1]s <=> s.c%[2]d", " AND "))
		add(1, "DELETE FROM %s WHERE EXISTS (SELECT 1 FROM %s WHERE %[2]s.op < 0 AND %s)",
			table, l.stage, l.list(l.All, strings.ReplaceAll(table, "%", "%%")+".%[1]s <=> "+l.stage+".c%[2]d", " AND "))
	}
	add(0, "INSERT INTO %s (%s) SELECT %s FROM %s WHERE op = %d", table, names, staged, l.stage, opPut)
	return all
}
