package mysqlsink

import (
	"context"
	"fmt"
	"slices"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/walrill/walrill/internal/conn/myconn"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
)

const (
	// statementBytes is the size at which a statement takes no more rows. A larger one costs the server more for each.
	statementBytes = 64 << 10
	// statementKeys is the most that one looks for. With many more, a server gives up on the index.
	statementKeys = 500
)

func (c *conn) Write(ctx context.Context, b *sqlsink.Batch) error {
	if err := c.begin(ctx); err != nil {
		return err
	}
	c.Written = true
	for _, g := range b.Groups {
		w := writer{conn: c, layout: layoutOf(g.Layout), ctx: ctx}
		err := w.write(g)
		if err == nil {
			err = b.Lacks(g.Layout, w.lacks)
		}
		if err != nil {
			return fmt.Errorf("writing to %s: %w", w.table.sql(), w.table.explain(err))
		}
	}
	if cap(c.statement) > 4*statementBytes {
		c.statement = nil
	}
	return nil
}

// A writer writes one group.
type writer struct {
	*layout
	conn  *conn
	ctx   context.Context
	lacks int // the changes that needed a row and found none
}

func (w *writer) write(g *sqlsink.Group) error {
	switch g.Kind {
	case sqlsink.Checking:
		return w.conn.verify(w.ctx, w.layout)
	case sqlsink.Truncating:
		w.remember(nil, true)
		return w.table.Empty(w.ctx)
	case sqlsink.Moving:
		return w.move(g.Ops[0].Old, w.keyOf(g.Ops[0].Row))
	}
	var e sqlsink.Effect
	if g.Kind == sqlsink.Inserting && (w.unique || len(w.Key) == 0) { // a repeated key then needs no folding
		e.Put = make([]sqlsink.Row, len(g.Ops))
		for i, o := range g.Ops {
			e.Put[i] = o.Row
		}
	} else {
		e = g.Fold()
	}
	if err := w.vet(e); err != nil {
		return err
	}
	if err := w.remove(e.Remove); err != nil {
		return err
	}
	if err := w.put(e.Put, g.Kind == sqlsink.Inserting); err != nil {
		return err
	}
	for _, o := range e.Patch {
		if err := w.patch(o.Row); err != nil {
			return err
		}
	}
	return nil
}

// vet refuses the rows that the server would change, and that no single value shows it of.
func (w *writer) vet(e sqlsink.Effect) error {
	for i := range w.columns {
		c := &w.columns[i]
		if c.family != documents && (!c.Identity || c.IsKey) {
			continue
		}
		var cells []sqlsink.Cell
		var values [][]byte
		rows := slices.Clip(e.Put)
		for _, o := range e.Patch {
			rows = append(rows, o.Row)
		}
		for _, row := range rows {
			if cells = row.Cells(cells[:0]); cells[i].IsNull() && c.Identity {
				return sqlsink.Refuse("column %q is AUTO_INCREMENT, and would turn a NULL into a number; make it a plain column", c.Field.Name)
			}
			values = append(values, cells[i].Text())
		}
		if c.family == documents {
			if err := w.vetNumbers(c, values); err != nil {
				return err
			}
		}
	}
	return nil
}

// start returns the memory for a statement, with its first words.
func (w *writer) start(words ...string) []byte {
	sql := w.conn.statement[:0]
	for _, word := range words {
		sql = append(sql, word...)
	}
	return sql
}

// send runs a statement, and returns how many rows it has changed or found.
func (w *writer) send(sql []byte) (n int, warned bool, _ error) {
	w.conn.statement = sql
	result, err := w.conn.send(w.ctx, sql)
	if err != nil {
		return 0, false, err
	}
	defer result.Close()
	if result.HasResultset() {
		return result.RowNumber(), false, nil
	}
	return int(result.AffectedRows), result.Warnings > 0, nil
}

// store is send for a statement with new values.
func (w *writer) store(sql []byte) (int, error) {
	n, warned, err := w.send(sql)
	if !warned {
		return n, err
	}
	return n, w.conn.heedWarnings(w.ctx)
}

// heedWarnings fails if the last statement has changed a value. Even a strict server only warns of some.
func (c *conn) heedWarnings(ctx context.Context) error {
	return c.Query(ctx, "SHOW WARNINGS", func(row []string) error {
		warning := &gomysql.MyError{Code: uint16(myconn.Number(row[1])), State: "01000", Message: row[2]}
		if !myconn.Is(warning, gomysql.WARN_DATA_TRUNCATED, gomysql.ER_WARN_DATA_OUT_OF_RANGE, gomysql.ER_TRUNCATED_WRONG_VALUE,
			gomysql.ER_TRUNCATED_WRONG_VALUE_FOR_FIELD, gomysql.ER_WARN_INVALID_TIMESTAMP, gomysql.ER_DATA_TOO_LONG) {
			return nil
		}
		return withoutValues(warning)
	})
}

// appendKeys appends the condition for the first of keys, and returns the rest.
func (w *writer) appendKeys(sql []byte, keys []sqlsink.Row) (_ []byte, rest []sqlsink.Row) {
	c, n := &w.columns[w.Key[0]], 0
	listed := len(w.Key) == 1 && c.exact == ""
	if listed {
		sql = append(append(sql, c.sql...), " IN "...)
	}
	for sql = append(sql, '('); n < min(len(keys), statementKeys) && (n == 0 || len(sql) < statementBytes); n++ {
		switch {
		case listed && n > 0:
			sql = append(sql, ',')
		case n > 0:
			sql = append(sql, " OR "...)
		}
		if listed {
			sql = c.appendLiteral(sql, sqlsink.Cell(keys[n]).Text())
		} else {
			sql = w.appendWhere(sql, keys[n], w.Key)
		}
	}
	return append(sql, ')'), keys[n:]
}

func (w *writer) remove(rows []sqlsink.Row) error {
	if len(rows) > 0 {
		w.remember(rows[len(rows)-1], true)
	}
	for len(rows) > 0 {
		sql := w.start("DELETE FROM ", w.table.sql(), " WHERE ")
		if len(w.Key) > 0 {
			sql, rows = w.appendKeys(sql, rows)
		} else {
			sql, rows = append(w.appendWhere(sql, rows[0], w.All), " LIMIT 1"...), rows[1:]
		}
		n, _, err := w.send(sql)
		if err != nil {
			return err
		}
		if len(w.Key) == 0 {
			w.lacks += 1 - n
		}
	}
	return nil
}

// holdsAny reports whether the table has a row with one of the keys.
func (w *writer) holdsAny(keys ...sqlsink.Row) (bool, error) {
	for len(keys) > 0 {
		var sql []byte
		sql, keys = w.appendKeys(w.start("SELECT 1 FROM ", w.table.sql(), " WHERE "), keys)
		if n, _, err := w.send(append(sql, " LIMIT 1"...)); n > 0 || err != nil {
			return true, err
		}
	}
	return false, nil
}

// appendRows appends an INSERT of the first of rows, and says of how many.
func (w *writer) appendRows(rows []sqlsink.Row) (sql []byte, n int) {
	// A row may double in size, and one that is large goes by itself.
	for sql = w.start(w.insert); n < len(rows) && (n == 0 || len(sql)+len(rows[n]) < min(statementBytes, w.conn.maxPacket/4)); n++ {
		row := rows[n]
		sql = append(sql, '(')
		for i := range w.columns {
			var cell sqlsink.Cell
			cell, row = row.Next()
			sql = append(w.columns[i].appendLiteral(sql, textOf(cell)), ',')
		}
		sql = append(sql[:len(sql)-1], "),"...)
	}
	return sql[:len(sql)-1], n
}

// put makes the table have whole rows. If they are likely new, it first tries a plain
// INSERT, which is faster than any other way.
func (w *writer) put(rows []sqlsink.Row, likelyNew bool) error {
	if len(rows) > 0 {
		w.remember(rows[len(rows)-1], false)
	}
	for n := 0; len(rows) > 0; rows = rows[n:] {
		var sql []byte
		var err error
		sql, n = w.appendRows(rows)
		switch {
		case len(w.Key) == 0:
			_, err = w.store(sql)
		case w.unique && likelyNew:
			if _, err = w.store(sql); isDuplicate(err) { // which undoes only that statement
				likelyNew, n, err = false, 0, nil
			}
		case w.upsert != "":
			_, err = w.store(append(sql, w.upsert...))
		default:
			err = w.putCarefully(rows[:n], likelyNew)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// putCarefully is for a table in which an upsert could change the wrong row, or find none.
func (w *writer) putCarefully(rows []sqlsink.Row, likelyNew bool) error {
	if likelyNew {
		keys := make([]sqlsink.Row, len(rows))
		for i, row := range rows {
			keys[i] = w.keyOf(row)
		}
		held, err := w.holdsAny(keys...)
		if err == nil && !held {
			sql, _ := w.appendRows(rows)
			_, err = w.store(sql)
		}
		if err != nil || !held {
			return err
		}
	}
	for _, row := range rows {
		found, err := w.update(row, w.All, w.keyOf(row))
		if err == nil && !found {
			err = w.insertOne(row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// insertOne takes a kept cell for NULL.
func (w *writer) insertOne(row sqlsink.Row) error {
	sql := w.start(w.insert, "(")
	for i, cell := range row.Cells(nil) {
		if cell.IsKept() {
			sql = append(sql, "NULL,"...)
		} else {
			sql = append(w.columns[i].appendLiteral(sql, textOf(cell)), ',')
		}
	}
	_, err := w.store(append(sql[:len(sql)-1], ')'))
	return err
}

// update gives some columns of the row with a key their cells, and reports whether there is one.
func (w *writer) update(cells sqlsink.Row, columns []int, key sqlsink.Row) (found bool, _ error) {
	sql := w.start("UPDATE ", w.table.sql(), " SET ")
	for n, cell := range cells.Cells(nil) {
		c := &w.columns[columns[n]]
		if sql = append(append(sql, c.sql...), '='); cell.IsKept() {
			sql = append(append(sql, c.sql...), ',') // or ON UPDATE would set it
		} else {
			sql = append(c.appendLiteral(sql, textOf(cell)), ',')
		}
	}
	n, err := w.store(w.appendWhere(append(sql[:len(sql)-1], " WHERE "...), key, w.Key))
	return n > 0, err
}

func (w *writer) patch(row sqlsink.Row) error {
	w.remember(row, false)
	found, err := w.update(row, w.All, w.keyOf(row))
	if found || err != nil {
		return err
	}
	w.lacks++
	return w.insertOne(row)
}

// move changes a row's key. A row that has the new key already is from a change that comes again.
func (w *writer) move(from, to sqlsink.Row) error {
	if held, err := w.holdsAny(from); !held || err != nil {
		return err
	}
	if err := w.remove([]sqlsink.Row{to}); err != nil {
		return err
	}
	_, err := w.update(to, w.Key, from)
	return err
}
