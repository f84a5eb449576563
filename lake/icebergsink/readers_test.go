package icebergsink

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/testing/lakejudge"
	"github.com/walrill/walrill/internal/testing/testenv"
)

// exercise gives the table "items" a long history, and returns its rows as a reader gives them.
func (r *rig) exercise() []lakejudge.Row {
	table := newRelation("items", []string{"id"}, event.Column{Name: "id", Type: event.Int, Precision: 32},
		event.Column{Name: "name"}, event.Column{Name: "price", Type: event.Decimal, Precision: 5, Scale: 2})
	r.commit(table.insert(`{"id":99,"name":"before the reload"}`))
	var loaded []string
	rows := map[int]lakejudge.Row{}
	for id := range 30 {
		loaded = append(loaded, fmt.Sprintf(`{"id":%d,"name":"n%[1]d","price":-1.50}`, id))
		rows[id] = lakejudge.Row{"id": fmt.Sprint(id), "title": fmt.Sprint("n", id), "price": "-1.50"}
	}
	reload := table.reload(loaded...)
	r.commit(reload[:len(reload)-1]...)
	r.commit(table.delete(`{"id":29}`), reload[len(reload)-1])
	delete(rows, 29)

	table = table.altered(func(s *event.Schema) {
		s.Columns[0].Precision, s.Columns[1].Name, s.Columns[2].Precision = 64, "title", 30
		s.Columns = append(s.Columns, event.Column{Name: "name", ID: 4})
	})
	for id := range 11 { // enough for a compaction, and for deletes to be merged
		r.commit(table.update("", fmt.Sprintf(`{"id":%d,"name":"new"}`, id), "title", "price"), table.delete(fmt.Sprintf(`{"id":%d}`, id+15)))
		rows[id]["name"] = "new"
		delete(rows, id+15)
	}
	r.commit(table.update(`{"id":1}`, `{"id":5000000000}`, "title", "price", "name"))
	rows[1]["id"] = "5000000000"
	return slices.Collect(maps.Values(rows))
}

func (r *rig) writeEveryType() []lakejudge.Row {
	var columns []event.Column
	var object []byte
	want := lakejudge.Row{"_unfit": `{"c13":"NaN"}`}
	for i, c := range []struct {
		event.Column
		json, read string
	}{
		{event.Column{Type: event.Bool}, "true", "true"},
		{event.Column{Type: event.Int, Unsigned: true}, "18446744073709551615", "18446744073709551615"},
		{event.Column{Type: event.Decimal}, "1.000000000000000000000000000000000000000001", "1.000000000000000000000000000000000000000001"},
		{event.Column{Type: event.Decimal, Precision: 12, Scale: 3}, "-0.001", "-0.001"},
		{event.Column{Type: event.Float, Precision: 32}, "0.5", "0.5"},
		{event.Column{Type: event.Float}, `"NaN"`, "NaN"},
		{event.Column{Type: event.Bytes}, `"AP8="`, "00ff"},
		{event.Column{Type: event.Date}, `"1969-12-31"`, "1969-12-31"},
		{event.Column{Type: event.Time}, `"23:59:59.000001"`, "23:59:59.000001"},
		{event.Column{Type: event.Timestamp}, `"2024-02-29T01:02:03"`, "2024-02-29T01:02:03.000000"},
		{event.Column{Type: event.TimestampTZ}, `"2024-02-29T01:02:03.5Z"`, "2024-02-29T01:02:03.500000Z"},
		{event.Column{Type: event.UUID}, `"f47ac10b-58cc-4372-a567-0e02b2c3d479"`, "f47ac10b-58cc-4372-a567-0e02b2c3d479"},
		{event.Column{Type: event.Array}, `[1,null]`, "[1,null]"},
		{event.Column{Type: event.Decimal, Precision: 4}, `"NaN"`, ""},
	} {
		c.Name = fmt.Sprint("c", i)
		if columns, object = append(columns, c.Column), appendMember(object, c.Name, []byte(c.json)); c.read != "" {
			want[c.Name] = c.read
		}
	}
	table, row := newRelation("types", nil, columns...), string(append(object, '}'))
	r.commit(table.insert(row), table.insert(row), table.insert(row))
	r.commit(table.delete(row))
	r.want("types", row, row)
	return []lakejudge.Row{want, want}
}

func judge(t *testing.T, properties map[string]string, want map[string][]lakejudge.Row) {
	locations := slices.Sorted(maps.Keys(want))
	for name, read := range lakejudge.IcebergReaders() {
		t.Run(name, func(t *testing.T) {
			for i, got := range read(t, properties, locations...) {
				order := func(a, b lakejudge.Row) int { return strings.Compare(a["id"], b["id"]) }
				if diff := cmp.Diff(slices.SortedFunc(slices.Values(want[locations[i]]), order), slices.SortedFunc(slices.Values(got), order)); diff != "" {
					t.Errorf("%s (-want +got):\n%s", locations[i], diff)
				}
			}
		})
	}
}

func TestOutsideReaders(t *testing.T) {
	want := map[string][]lakejudge.Row{}
	for _, params := range []string{"deletes=position", "deletes=vectors"} {
		r := newRig(t, params)
		r.dir += " with spaces"
		r.url = "iceberg:" + r.dir + "?" + params
		items, types := r.exercise(), r.writeEveryType()
		want[r.location("items")], want[r.location("types")] = items, types
	}
	judge(t, nil, want)
}

// The filter is met by way of the bounds in the manifests and in the files.
func TestPyIcebergOpensTheCatalog(t *testing.T) {
	python := filepath.Join(testenv.Require(t, "WALRILL_TEST_LAKE_PREFIX"), "bin", "python")
	r, table := newRig(t, ""), items()
	r.commit(table.insert(item(-7, "é")), table.insert(item(300, "")), table.insert(item(2, "b")))
	r.commit(table.insert(item(-300, "z")), table.delete(`{"id":2}`))
	cmd := exec.CommandContext(t.Context(), python, "-I", "testdata/query.py", r.dir, "public.items", "id > -8 and id < 3 and name >= 'b'")
	cmd.Stderr = t.Output()
	if out, err := cmd.Output(); err != nil || string(out) != `[{"id": -7, "name": "\u00e9", "_unfit": null}]`+"\n" {
		t.Errorf("got %s, %v", out, err)
	}
}
