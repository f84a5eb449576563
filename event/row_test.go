package event

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestRowValues(t *testing.T) {
	for _, c := range []struct {
		column Column
		json   string
		want   any
	}{
		{Column{Type: Int}, `9007199254740993`, int64(9007199254740993)},
		{Column{Type: Int, Unsigned: true}, `18446744073709551615`, uint64(math.MaxUint64)},
		{Column{Type: Int}, `null`, nil},
		{Column{Type: Decimal}, `12.50`, json.Number("12.50")},
		{Column{Type: Decimal}, `"NaN"`, json.Number("NaN")},
		{Column{Type: Float}, `"-Infinity"`, math.Inf(-1)},
		{Column{Type: Bool}, `true`, true},
		{Column{Type: Bytes}, `"AP8="`, []byte{0, 255}},
		{Column{Type: Date}, `"2026-01-02"`, time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)},
		{Column{Type: Date}, `"0000-00-00"`, "0000-00-00"},
		{Column{Type: Timestamp}, `"2026-01-02T03:04:05.000006"`, time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC)},
		{Column{Type: TimestampTZ}, `"infinity"`, "infinity"},
		{Column{Type: JSON}, `{"a":1.0}`, json.RawMessage(`{"a":1.0}`)},
		{Column{Type: Array, Elem: &Column{Type: Int}}, `[[1, null],[2]]`, []any{[]any{int64(1), nil}, []any{int64(2)}}},
		{Column{Type: Struct, Fields: []Column{{Name: "x", Type: Float}}}, `{"x":1}`, Row{"x": 1.0}},
	} {
		c.column.Name = "v"
		change := Change{Schema: &Schema{Columns: []Column{c.column}}, After: []byte(`{"v":` + c.json + `}`)}
		if row, err := change.Row(); err != nil || !reflect.DeepEqual(row["v"], c.want) {
			t.Errorf("%s %s: got %#v, %v", c.column.Type, c.json, row["v"], err)
		}
	}
}

func TestRowOfAnotherType(t *testing.T) {
	change := Change{Op: Delete, Schema: &Schema{Columns: []Column{{Name: "n", Type: Int}}}, Key: []byte(`{"n":"seven","more":1}`)}
	if _, err := change.Row(); err == nil || !strings.Contains(err.Error(), `"n"`) || strings.Contains(err.Error(), "seven") {
		t.Errorf("the error must name the column and not the value: %v", err)
	}
	change.Schema.Open = true
	if row, err := change.Row(); err != nil || !reflect.DeepEqual(row, Row{"n": "seven", "more": json.Number("1")}) {
		t.Errorf("a document gave %v, %v", row, err)
	}
}
