package parquetsink

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/testing/lakejudge"
)

// query writes changes to one table, which a query of DuckDB's then knows as t.
func query(t *testing.T, sql string, changes ...event.Change) []lakejudge.Row {
	t.Helper()
	dir := t.TempDir()
	var events []event.Event
	for i, c := range changes {
		c.Table = "t"
		events = append(events, event.Event{Change: c, Position: event.Position(i + 1), History: history, Time: noon})
	}
	must(t, deliver(t.Context(), Config{URL: "parquet:" + dir}, events...))
	return lakejudge.DuckDB(t, fmt.Sprintf("CREATE VIEW t AS FROM read_parquet('%s/t/*/*.parquet', union_by_name = true); %s", dir, sql))
}

func wantRows(t *testing.T, got []lakejudge.Row, want ...lakejudge.Row) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestDuckDBReadsEveryType(t *testing.T) {
	type col = event.Column
	schema, want := &event.Schema{}, lakejudge.Row{"_unfit": `{"c17":"infinity","c18":"NaN"}`}
	var members, selected []string
	for i, c := range []struct {
		column      col
		json, typed string
	}{
		{col{Type: event.Bool}, `true`, "BOOLEAN true"},
		{col{Type: event.Int, Precision: 16}, `-7`, "INTEGER -7"},
		{col{Type: event.Int}, `-9223372036854775808`, "BIGINT -9223372036854775808"},
		{col{Type: event.Int, Unsigned: true}, `18446744073709551615`, "DECIMAL(20,0) 18446744073709551615"},
		{col{Type: event.Decimal, Precision: 5, Scale: 2}, `-1.5`, "DECIMAL(5,2) -1.50"},
		{col{Type: event.Decimal, Precision: 18, Scale: 9}, `0.000000001`, "DECIMAL(18,9) 0.000000001"},
		{col{Type: event.Decimal, Precision: 38, Scale: 1}, `-` + strings.Repeat("9", 37), "DECIMAL(38,1) -" + strings.Repeat("9", 37) + ".0"},
		{col{Type: event.Decimal}, `1.10`, "VARCHAR 1.10"},
		{col{Type: event.Float, Precision: 32}, `0.1`, "FLOAT 0.1"},
		{col{Type: event.Float}, `"NaN"`, "DOUBLE nan"},
		{col{Type: event.Bytes}, `"AP8="`, `BLOB \x00\xFF`},
		{col{Type: event.Date}, `"1969-12-31"`, "DATE 1969-12-31"},
		{col{Type: event.Time}, `"01:02:03.5"`, "TIME 01:02:03.5"},
		{col{Type: event.Timestamp}, `"0001-01-01T00:00:00.000001"`, "TIMESTAMP 0001-01-01 00:00:00.000001"},
		{col{Type: event.TimestampTZ}, `"2024-02-29T01:02:03Z"`, "TIMESTAMP WITH TIME ZONE 2024-02-29 01:02:03+00"},
		{col{Type: event.UUID}, `"f0112233-4455-6677-8899-aabbccddeeff"`, "UUID f0112233-4455-6677-8899-aabbccddeeff"},
		{col{Type: event.Array}, `[1,null]`, "VARCHAR [1,null]"},
		{col{Type: event.Date}, `"infinity"`, "DATE 9999-12-31"},
		{col{Type: event.Decimal, Precision: 5}, `"NaN"`, "DECIMAL(5,0) "},
		{col{Type: event.Text}, `"é\n"`, "VARCHAR é\n"},
	} {
		name := fmt.Sprint("c", i)
		c.column.Name, want[name] = name, c.typed
		schema.Columns = append(schema.Columns, c.column)
		members = append(members, fmt.Sprintf("%q:%s", name, c.json))
		selected = append(selected, fmt.Sprintf("concat(typeof(%s), ' ', %[1]s) AS %[1]s", name))
	}
	wantRows(t, query(t, "SELECT _unfit, "+strings.Join(selected, ",")+" FROM t",
		event.Change{Op: event.Insert, Schema: schema, After: []byte("{" + strings.Join(members, ",") + "}")}), want)
}

func TestDuckDBReadsEveryKindOfChange(t *testing.T) {
	type row = lakejudge.Row
	change := func(op event.Op, s *event.Schema, key, before, after string, unchanged ...string) event.Change {
		return event.Change{Op: op, Schema: s, Key: []byte(key), Before: []byte(before), After: []byte(after), Unchanged: unchanged}
	}
	clashing := &event.Schema{Columns: []event.Column{{Name: "id", Type: event.Int}, {Name: "ID"}, {Name: "_op"}, {Name: "_op_"}, {Name: "change_day"}}}
	sparse := &event.Schema{Columns: items.Columns, Open: true, Sparse: true}
	wantRows(t, query(t, "SELECT * EXCLUDE (_time, change_day) FROM t WHERE _time = '2026-03-01 12:00:00Z' AND change_day = DATE '2026-03-01' ORDER BY _position, _op",
		change(event.Read, items, `{"id":1}`, ``, `{"id":1,"name":"a"}`),
		change(event.Update, items, `{"id":1}`, ``, `{"id":1,"name":null}`),
		change(event.Update, items, `{"id":2}`, `{"id":1}`, `{"id":2}`, "name"),
		change(event.Delete, items, `{"id":2}`, ``, ``),
		change(event.Delete, items, `{"id":3}`, `{"id":3,"name":"c"}`, ``),
		change(event.Truncate, items, ``, ``, ``),
		change(event.Insert, clashing, ``, ``, `{"id":4,"ID":"d","_op":"e","_op_":"f","change_day":"g"}`),
		change(event.Update, sparse, ``, ``, `{"id":"five","more":5}`),
		change(event.Insert, items, ``, ``, `oops`),
		change(event.Update, nil, `k`, `b`, `a`),
	),
		row{"_position": "1", "_op": "read", "id": "1", "name": "a"},
		row{"_position": "2", "_op": "update", "id": "1"},
		row{"_position": "3", "_op": "delete", "id": "1"},
		row{"_position": "3", "_op": "update", "id": "2", "_before": `{"id":1}`, "_unchanged": `["name"]`},
		row{"_position": "4", "_op": "delete", "id": "2"},
		row{"_position": "5", "_op": "delete", "id": "3", "name": "c"},
		row{"_position": "6", "_op": "truncate"},
		row{"_position": "7", "_op": "insert", "id": "4", "ID_": "d", "_op__": "e", "_op_": "f", "change_day_": "g"},
		row{"_position": "8", "_op": "update", "_unchanged": `["name"]`, "_unfit": `{"more":5,"id":"five"}`},
		row{"_position": "9", "_op": "insert", "_unfit": `{"":{"verbatim_base64":"b29wcw=="}}`},
		row{"_position": "10", "_op": "update", "key": "k", "before": "b", "after": "a"},
	)
}

// A reader skips files by their least and greatest values, so a wrong one hides rows.
func TestDuckDBFindsEachRowByItsValue(t *testing.T) {
	schema := &event.Schema{Columns: []event.Column{{Name: "d", Type: event.Decimal, Precision: 30}, {Name: "u", Type: event.UUID}, {Name: "f", Type: event.Float}, {Name: "s"}}}
	rows := query(t, `SELECT (SELECT count(*) FROM t WHERE d = -1) + (SELECT count(*) FROM t WHERE d = 1) AS d,
		(SELECT count(*) FROM t WHERE u = 'f0000000-0000-0000-0000-000000000000') + (SELECT count(*) FROM t WHERE u = '10000000-0000-0000-0000-000000000000') AS u,
		(SELECT count(*) FROM t WHERE f = 'NaN') + (SELECT count(*) FROM t WHERE f = 1) AS f,
		(SELECT count(*) FROM t WHERE s = 'é') + (SELECT count(*) FROM t WHERE s = '') AS s`,
		event.Change{Op: event.Insert, Schema: schema, After: []byte(`{"d":-1,"u":"f0000000-0000-0000-0000-000000000000","f":"NaN","s":"é"}`)},
		event.Change{Op: event.Insert, Schema: schema, After: []byte(`{"d":1,"u":"10000000-0000-0000-0000-000000000000","f":1,"s":""}`)})
	wantRows(t, rows, lakejudge.Row{"d": "2", "u": "2", "f": "2", "s": "2"})
}
