package pgsink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

const (
	// copyRows is how many rows make COPY worth its round trips.
	copyRows = 200
	// copyPause is how many groups go by upsert after a COPY met an old row.
	copyPause = 32
	// truncateBytes is the size from which a table is emptied by TRUNCATE. That
	// shuts readers out and shows older snapshots an empty table; DELETE does
	// neither, but takes its time.
	truncateBytes = 64 << 20
)

// A writer writes one batch into the open transaction. Statements are queued
// and sent together, up to one whose answer decides what comes next.
type writer struct {
	*settings
	conn   *pgconn.PgConn
	queue  pgconn.Batch
	queued []statement
}

type statement struct {
	table   *layout
	removes int // the keyless rows that it should find
}

// A writeError is about a batch, and not about the event at hand.
type writeError struct {
	table relation
	err   error
}

func (e *writeError) Error() string { return fmt.Sprintf("writing %s: %v", e.table.sql(), e.err) }
func (e *writeError) Unwrap() error { return e.err }

func isWriteError(err error) bool {
	_, ok := errors.AsType[*writeError](err)
	return ok
}

func (w *writer) write(ctx context.Context, b *batch) error {
	ctx, cancel := context.WithTimeout(ctx, w.RequestTimeout)
	defer cancel()
	if first := b.groups[0].layout; !inTransaction(w.conn) {
		w.add(first, "BEGIN", nil)
		w.add(first, "SET CONSTRAINTS ALL DEFERRED", nil)
	}
	for _, g := range b.groups {
		if err := w.writeGroup(ctx, g); isWriteError(err) {
			return err
		} else if err != nil {
			return &writeError{g.layout.relation, err}
		}
	}
	return w.run(ctx)
}

func (w *writer) writeGroup(ctx context.Context, g *group) error {
	l := g.layout
	switch {
	case g.kind == truncating:
		return w.truncate(ctx, l)
	case g.kind == moving:
		clear, move := l.moveSQL()
		keys := arrays([]line{g.ops[0].old, g.ops[0].row}, l.all[:len(l.key)])
		w.add(l, clear, keys)
		w.add(l, move, keys)
		return nil
	case g.kind == inserting && len(g.ops) >= copyRows && !l.guarded:
		if copied, err := w.tryCopy(ctx, g); copied || err != nil {
			return err
		}
	}

	var e effect
	if len(l.key) == 0 {
		e = reduceKeyless(g.ops)
		w.removeKeyless(l, e.remove)
	} else if e = reduceKeyed(l, g.ops); len(e.remove) > 0 {
		w.add(l, l.deleteSQL(), arrays(e.remove, l.all[:len(l.key)]))
	}
	if len(e.put) > 0 {
		w.add(l, l.putSQL(), arrays(e.put, l.all))
	}
	w.patch(l, e.patch)
	return nil
}

// tryCopy bets that no key is there yet, and takes the rows back if one is.
func (w *writer) tryCopy(ctx context.Context, g *group) (copied bool, err error) {
	l := g.layout
	if l.copyPause > 0 {
		l.copyPause--
		return false, nil
	}
	keyed := len(l.key) > 0
	if keyed {
		w.add(l, "SAVEPOINT copy", nil)
	}
	if err := w.run(ctx); err != nil {
		return false, err
	}
	rows := make(net.Buffers, len(g.ops))
	for i, o := range g.ops {
		rows[i] = o.row
	}
	_, err = w.conn.CopyFrom(ctx, &rows, l.copySQL())
	if keyed && sqlState(err) == uniqueViolation {
		l.copyPause = copyPause
		return false, w.conn.Exec(ctx, "ROLLBACK TO copy; RELEASE copy").Close()
	}
	if keyed {
		w.add(l, "RELEASE copy", nil)
	}
	return true, err
}

// patch makes one statement for each set of columns that some row sets.
func (w *writer) patch(l *layout, rows []line) {
	type set struct {
		columns []int
		rows    []line
	}
	var (
		sets    = map[string]*set{}
		cells   [][]byte
		columns []int
		name    []byte
	)
	for _, row := range rows {
		cells, columns, name = row.cells(cells[:0]), columns[:0], name[:0]
		for i, cell := range cells {
			if string(cell) != keptCell {
				columns, name = append(columns, i), append(name, byte(i), byte(i>>8))
			}
		}
		s := sets[string(name)]
		if s == nil {
			s = &set{columns: slices.Clone(columns)}
			sets[string(name)] = s
		}
		s.rows = append(s.rows, row)
	}
	for _, s := range sets {
		w.add(l, l.patchSQL(s.columns), arrays(s.rows, s.columns))
	}
}

func (w *writer) removeKeyless(l *layout, rows []line) {
	if len(rows) == 0 {
		return
	}
	columns := slices.DeleteFunc(slices.Clone(l.all), func(i int) bool { return l.columns[i].dropped })
	narrow := slices.DeleteFunc(slices.Clone(columns), func(i int) bool { return !isPlainEqual(l.columns[i].base) })
	var cells [][]byte
	for _, row := range rows {
		cells = row.cells(cells[:0])
		narrow = slices.DeleteFunc(narrow, func(i int) bool { return string(cells[i]) == nullCell })
	}
	w.add(l, l.removeSQL(columns, narrow[:min(len(narrow), 1)]), arrays(rows, columns))
	w.queued[len(w.queued)-1].removes = len(rows)
}

func (w *writer) truncate(ctx context.Context, l *layout) error {
	if err := w.run(ctx); err != nil {
		return err
	}
	result := w.conn.ExecParams(ctx, `
		SELECT has_table_privilege($1::regclass, 'TRUNCATE')
			AND NOT EXISTS (SELECT FROM pg_constraint WHERE confrelid = $1::regclass)
			AND greatest(pg_table_size($1::regclass), (SELECT sum(pg_table_size(relid)) FROM pg_partition_tree($1::regclass))) >= $2`,
		[][]byte{[]byte(l.sql()), []byte(strconv.Itoa(truncateBytes))}, nil, nil, nil).Read()
	if result.Err != nil {
		return result.Err
	}
	if string(result.Rows[0][0]) == "t" {
		w.add(l, "TRUNCATE "+l.only, nil)
	} else {
		w.add(l, "DELETE FROM "+l.only, nil)
	}
	return nil
}

func (w *writer) add(l *layout, sql string, arrays [][]byte) {
	w.queue.ExecParams(sql, arrays, slices.Repeat([]uint32{pgtype.TextArrayOID}, len(arrays)), []int16{pgtype.BinaryFormatCode}, nil)
	w.queued = append(w.queued, statement{table: l})
}

func (w *writer) run(ctx context.Context) error {
	if len(w.queued) == 0 {
		return nil
	}
	results, done := w.conn.ExecBatch(ctx, &w.queue), 0
	for ; results.NextResult(); done++ {
		tag, err := results.ResultReader().Close()
		if err != nil {
			break
		}
		if s := w.queued[done]; int(tag.RowsAffected()) < s.removes {
			w.Logger.Warn("a target table with no key lacks rows that the source changed; compare them with walrill verify",
				"table", s.table.String(), "rows", s.removes-int(tag.RowsAffected()))
		}
	}
	if err := results.Close(); err != nil {
		return &writeError{w.queued[min(done, len(w.queued)-1)].table.relation, err}
	}
	w.queue, w.queued = pgconn.Batch{}, w.queued[:0]
	return nil
}
