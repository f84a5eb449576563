package mysqlsink

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/walrill/walrill/internal/conn/myconn"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
)

func (c *conn) tableOptions() string {
	return "ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = " + c.collation
}

func (t *table) Create(ctx context.Context, sh *sqlsink.Shape) error {
	var clauses []string
	all := types{}
	for _, f := range sh.Fields {
		clauses, all[strings.ToLower(f.Name)] = append(clauses, declare(f.Name, f.Type, slices.Contains(sh.Key, f.Name))), f.Type
	}
	if key := all.spellKey(sh); key != "" {
		clauses = append(clauses, key)
	}
	t.conn.settings.Logger.Debug("creating a target table", "table", t.info.String())
	return t.conn.define(ctx, fmt.Sprintf("CREATE TABLE %s (%s) %s COMMENT = '"+idFormat+"'", t.sql(), strings.Join(clauses, ", "), t.conn.tableOptions(), foreignID+1+rand.Int64N(1<<62)))
}

// declare says NULL too, which a TIMESTAMP may not be by default.
func declare(name, sqlType string, required bool) string {
	if required {
		return myconn.Identifier(name) + " " + sqlType + " NOT NULL"
	}
	return myconn.Identifier(name) + " " + sqlType + " NULL"
}

func (s *settings) AlterSQL(r sqlsink.Relation, alter ...sqlsink.Alteration) []string {
	clauses := make([]string, len(alter))
	for i, a := range alter {
		clauses[i] = new(table).clause(a)
	}
	return []string{"ALTER TABLE " + s.quote(r.Name) + " " + strings.Join(clauses, ", ")}
}

// clause spells one alteration. MODIFY must say all of a column again.
func (t *table) clause(a sqlsink.Alteration) string {
	name := strings.ToLower(a.Field)
	was, spelt := t.info.Attribute(name), cmp.Or(t.details[name].spelt, a.Field)
	switch {
	case a.Kind == sqlsink.Add:
		return "ADD COLUMN " + declare(a.Field, a.To, false)
	case a.Kind == sqlsink.Rename:
		return "RENAME COLUMN " + myconn.Identifier(spelt) + " TO " + myconn.Identifier(a.To)
	case a.Kind == sqlsink.Drop:
		return "DROP COLUMN " + myconn.Identifier(spelt)
	case a.Kind == sqlsink.Relax && was != nil && t.details[name].collation != "":
		return "MODIFY " + declare(spelt, was.Type+" COLLATE "+t.details[name].collation, false)
	case a.Kind == sqlsink.Relax && was != nil:
		return "MODIFY " + declare(spelt, was.Type, false)
	case a.Kind == sqlsink.Widen && was != nil:
		_, line, _ := strings.Cut(t.definition, "\n  "+myconn.Identifier(spelt)+" ")
		line, _, _ = strings.Cut(line, "\n")
		rest := strings.TrimPrefix(displayWidth.ReplaceAllString(strings.TrimSuffix(line, ","), "$1"), was.Type)
		return "MODIFY " + myconn.Identifier(spelt) + " " + a.To + rest
	}
	return "MODIFY " + declare(spelt, a.To, slices.Contains(t.info.PrimaryKey, name))
}

// clauses spells alterations, with what they need of our indexes: whether one holds a
// column whole or its start depends on the type. It returns the types afterwards.
func (t *table) clauses(alter []sqlsink.Alteration) (clauses []string, after types) {
	before, after := t.types(), t.types()
	for _, a := range alter {
		if clauses = append(clauses, t.clause(a)); a.Kind == sqlsink.Add || a.Kind.ChangesType() {
			after[strings.ToLower(a.Field)] = a.To
		}
	}
	for _, x := range t.indexes {
		replacement := after.spell(x)
		switch {
		case x.Name == primaryIndex && t.made && before.fitsKey(x.Columns) && !after.fitsKey(x.Columns):
			replacement = after.spell(index{Name: finderIndex, Columns: x.Columns})
		case !x.own && x.Name != finderIndex, replacement == before.spell(x):
			continue
		}
		if clauses = append(clauses, "DROP INDEX "+myconn.Identifier(x.Name)); replacement != "" {
			clauses = append(clauses, "ADD "+replacement)
		}
	}
	return clauses, after
}

func (t *table) alter(ctx context.Context, clauses []string) error {
	if len(clauses) == 0 {
		return nil
	}
	sql := "ALTER TABLE " + t.sql() + " " + strings.Join(clauses, ", ")
	t.conn.settings.Logger.Info("changing a target table", "sql", sql)
	return t.conn.define(ctx, sql)
}

func (t *table) Alter(ctx context.Context, alter ...sqlsink.Alteration) error {
	if slices.ContainsFunc(alter, func(a sqlsink.Alteration) bool { return a.Kind == sqlsink.Rename || a.Kind == sqlsink.Drop }) {
		if err := t.dismissWitness(ctx); err != nil {
			return err
		}
	}
	clauses, _ := t.clauses(alter)
	err := t.alter(ctx, clauses)
	if err == nil && slices.Contains(clauses, "DROP INDEX "+myconn.Identifier(primaryIndex)) {
		t.conn.Undone = true // rows that wait to be written were laid out for an upsert
	}
	return err
}

func (t *table) Move(ctx context.Context, to sqlsink.Relation) error {
	return t.conn.define(ctx, "RENAME TABLE "+t.sql()+" TO "+t.conn.settings.quote(to.Name))
}

// Drop lets a foreign key object. Nothing says which views need a table.
func (t *table) Drop(ctx context.Context) error {
	if err := t.conn.exec(ctx, "SET foreign_key_checks = 1"); err != nil {
		return err
	}
	return cmp.Or(t.conn.define(ctx, "DROP TABLE "+t.sql()), t.conn.exec(ctx, "SET foreign_key_checks = 0"))
}

func (t *table) Copy(ctx context.Context, to sqlsink.Relation, columns []string) error {
	var names []string
	for _, a := range t.info.Attributes {
		if len(columns) == 0 || slices.Contains(columns, a.Name) {
			names = append(names, t.details[a.Name].spelt)
		}
	}
	return t.conn.define(ctx, "CREATE TABLE "+t.conn.settings.quote(to.Name)+" "+t.conn.tableOptions()+" SELECT "+list(names, "%s", ", ")+" FROM "+t.sql())
}
