package sources

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/columns"
)

// Columns selects columns by patterns of the form TABLE.COLUMN, where TABLE is
// as in [Tables], or COLUMN alone for every table. Both may hold a *. Letter
// case is ignored, so that a slip in it exposes nothing. An empty Columns
// selects none.
type Columns []string

// Match reports whether c selects a column of table.
func (c Columns) Match(table, column string) bool {
	column = strings.ToLower(column)
	return c.any(table, func(pattern string) bool { return glob(pattern, column) })
}

// Touches reports whether c could select any column of table.
func (c Columns) Touches(table string) bool {
	return c.any(table, func(string) bool { return true })
}

// any tries each column pattern that applies to table. Names may hold dots, so
// every dot of a pattern is tried as the table's end.
func (c Columns) any(table string, try func(pattern string) bool) bool {
	table = strings.ToLower(table)
	for _, p := range c {
		if p = strings.ToLower(p); !strings.Contains(p, ".") && try(p) {
			return true
		}
		for i := range len(p) {
			if p[i] == '.' && (Tables{p[:i]}).Match(table) && try(p[i+1:]) {
				return true
			}
		}
	}
	return false
}

// Unmatched returns the patterns that select no column of tables: likely typos.
func (c Columns) Unmatched(tables ...Table) Columns {
	return slices.DeleteFunc(slices.Clone(c), func(pattern string) bool {
		one := Columns{pattern}
		return slices.ContainsFunc(tables, func(t Table) bool {
			if t.Schema == nil || t.Schema.Open {
				return one.Touches(t.Name)
			}
			return slices.ContainsFunc(t.Schema.Columns, func(col event.Column) bool { return one.Match(t.Name, col.Name) })
		})
	})
}

// Omit returns s without the columns that the patterns select; see [Columns].
// They are taken out before a change reaches the log or a transaction's spool,
// from its rows, its schema and its verbatim values alike.
//
// Selecting a key's column is a permanent error. So are a row of a selected
// table that is no JSON object, and a TABLE.COLUMN that misspells a column of
// TABLE.
//
// The result is a [Snapshotter], a [Checker] and
// a [Scanner]; where s is not, those methods return errors.ErrUnsupported.
func Omit(s Source, patterns ...string) Source {
	o := &omitter{source: s, columns: slices.Clone(patterns)}
	o.editors.New = func() any {
		return &editor{Editor: columns.NewEditor(columns.Rule{Selector: o.columns, Patterns: o.columns})}
	}
	return o
}

type omitter struct {
	source  Source
	columns Columns
	editors sync.Pool // of *editor: a source commits from many goroutines
}

type editor struct {
	*columns.Editor
	changes []event.Change
}

// edit passes use a copy of changes without the columns.
func (o *omitter) edit(changes []event.Change, use func([]event.Change) error) error {
	e := o.editors.Get().(*editor)
	defer o.editors.Put(e)
	e.Reset()
	e.changes = append(e.changes[:0], changes...)
	defer clear(e.changes)
	for i := range e.changes {
		if err := e.Edit(&e.changes[i]); err != nil {
			return Permanent(fmt.Errorf("omit columns: %w", err))
		}
	}
	return use(e.changes)
}

func (o *omitter) Run(ctx context.Context, log Log) error {
	return o.source.Run(ctx, &omitLog{Log: log, omitter: o})
}

func (o *omitter) Accept(r Request) error {
	if s, ok := o.source.(Snapshotter); ok {
		return s.Accept(r)
	}
	return fmt.Errorf("the source takes no snapshot requests: %w", errors.ErrUnsupported)
}

func (o *omitter) Check(ctx context.Context) (Report, error) {
	s, ok := o.source.(Checker)
	if !ok {
		return Report{}, fmt.Errorf("the source cannot be checked: %w", errors.ErrUnsupported)
	}
	r, err := s.Check(ctx)
	if err != nil {
		return r, err
	}
	for _, pattern := range o.columns.Unmatched(r.Tables...) {
		r.Findings = append(r.Findings, Finding{Caution, fmt.Sprintf("no captured column matches %q, so it omits nothing", pattern), "check its spelling"})
	}
	if r.Tables, err = o.editTables(r.Tables); errors.Is(err, columns.ErrMisspelt) {
		r.Findings = append(r.Findings, Finding{Severity: Problem, Text: err.Error()})
	} else if err != nil {
		r.Findings = append(r.Findings, Finding{Problem, err.Error(), "keep that column, or mask it with a hash at each consumer"})
	}
	return r, nil
}

func (o *omitter) editTables(tables []Table) ([]Table, error) {
	tables = slices.Clone(tables)
	for i, t := range tables {
		err := o.edit([]event.Change{{Table: t.Name, Schema: t.Schema}}, func(c []event.Change) error {
			tables[i].Schema = c[0].Schema
			return nil
		})
		if err != nil {
			return tables, err
		}
	}
	return tables, nil
}

func (o *omitter) scanner() (Scanner, error) {
	if s, ok := o.source.(Scanner); ok {
		return s, nil
	}
	return nil, fmt.Errorf("the source cannot be scanned: %w", errors.ErrUnsupported)
}

func (o *omitter) Tables(ctx context.Context) ([]Table, error) {
	s, err := o.scanner()
	if err != nil {
		return nil, err
	}
	tables, err := s.Tables(ctx)
	if err != nil {
		return nil, err
	}
	return o.editTables(tables)
}

func (o *omitter) Scan(ctx context.Context, table string, row func(*event.Change) error) error {
	s, err := o.scanner()
	if err != nil {
		return err
	}
	return s.Scan(ctx, table, func(c *event.Change) error {
		return o.edit([]event.Change{*c}, func(c []event.Change) error { return row(&c[0]) })
	})
}

type omitLog struct {
	Log
	omitter *omitter
	seen    sync.Map // the names of the tables that were looked at for typos
}

func (l *omitLog) edit(changes []event.Change, use func([]event.Change) error) error {
	for i := range changes {
		if c := &changes[i]; i == 0 || c.Table != changes[i-1].Table {
			l.warnOfTypos(c)
		}
	}
	return l.omitter.edit(changes, use)
}

// warnOfTypos logs the patterns that name c's table and none of its columns.
func (l *omitLog) warnOfTypos(c *event.Change) {
	if _, seen := l.seen.Load(c.Table); seen || c.Schema == nil {
		return
	}
	l.seen.Store(c.Table, true)
	for _, p := range l.omitter.columns.Unmatched(Table{c.Table, c.Schema}) {
		if strings.Contains(p, ".") && !strings.Contains(p, "*") && (Columns{p}).Touches(c.Table) {
			l.Logger().Warn("the table has no such column to omit; check its spelling", "table", c.Table, "pattern", p)
		}
	}
}

func (l *omitLog) Commit(ctx context.Context, b Batch) (event.Position, error) {
	return l.commit(ctx, b, l.Log.Commit)
}

func (l *omitLog) commit(ctx context.Context, b Batch, to func(context.Context, Batch) (event.Position, error)) (end event.Position, err error) {
	err = l.edit(b.Changes, func(changes []event.Change) (err error) {
		b.Changes = changes
		end, err = to(ctx, b)
		return err
	})
	return end, err
}

func (l *omitLog) Begin() Tx { return omitTx{l.Log.Begin(), l} }

type omitTx struct {
	Tx
	log *omitLog
}

func (t omitTx) Add(ctx context.Context, changes ...event.Change) error {
	return t.log.edit(changes, func(changes []event.Change) error { return t.Tx.Add(ctx, changes...) })
}

func (t omitTx) Commit(ctx context.Context, last Batch) (event.Position, error) {
	return t.log.commit(ctx, last, t.Tx.Commit)
}
