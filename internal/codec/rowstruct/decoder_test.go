package rowstruct

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill/event"
)

func table(columns ...event.Column) *event.Schema { return &event.Schema{Columns: columns} }

func texts(names ...string) *event.Schema {
	s := table()
	for _, name := range names {
		s.Columns = append(s.Columns, event.Column{Name: name})
	}
	return s
}

func decode[T any](t *testing.T, s *event.Schema, row string) (to T) {
	t.Helper()
	if err := New[T]().Decode(&to, Row{JSON: []byte(row), Schema: s}); err != nil {
		t.Errorf("%T from %s: %v", to, row, err)
	}
	return to
}

func likeJSON[T any](t *testing.T, s *event.Schema, row string) {
	t.Helper()
	var want T
	if !unmarshal([]byte(row), &want) {
		t.Fatalf("encoding/json does not decode %s", row)
	}
	if got := decode[T](t, s, row); !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", row, got, want)
	}
}

type (
	Base    struct{ ID, Name string }
	private struct{ Note string }
	tree    []tree
	shouter struct{ Text string }
	level   int
)

func (s *shouter) UnmarshalJSON(b []byte) error {
	s.Text = strings.ToUpper(string(b))
	return nil
}

func (l *level) UnmarshalText(b []byte) error {
	if *l = level(len(b)); len(b) > 4 {
		return fmt.Errorf("%s is no level", b)
	}
	return nil
}

func TestWhatEncodingJSONDecodes(t *testing.T) {
	type row struct {
		*Base
		private
		Name    string `json:"title"`
		Hidden  string `json:"-"`
		Dash    string `json:"-,"` //nolint:staticcheck // the form that encoding/json documents
		N       int64  `json:"n,string"`
		Quoted  string `json:",string"`
		Total   json.Number
		Any     any
		Raw     json.RawMessage
		Data    []byte
		Base64  string
		Encoded []byte `json:"encoded"`
		Doc     string
		At      time.Time
		Took    time.Duration
		Tree    tree
		Pair    [2]int
		Loud    shouter
		Level   level
		Absent  *int
	}
	const text = `{"id":"a","name":"b","title":"c","note":"d","hidden":"e","-":"f","n":"12","quoted":"\"q\"","total":1.10,"any":{"x":1e400},` +
		`"raw":null,"data":"AAE=","base64":"AAE=","encoded":"AAE=","doc":"a\u00e9\n","at":"2024-01-02T03:04:05Z","took":5,"tree":[[],[[]]],"pair":[1,2],` +
		`"loud":"hey","level":"low","absent":null,"other":[1]}`
	s := texts("id", "name", "title", "note", "hidden", "-", "n", "quoted", "encoded", "loud", "level")
	for name, kind := range map[string]event.Type{
		"total": event.Decimal, "any": event.JSON, "raw": event.JSON, "data": event.Bytes, "base64": event.Bytes, "doc": event.JSON,
		"at": event.TimestampTZ, "took": event.Int, "tree": event.Array, "pair": event.Array, "absent": event.Int,
	} {
		s.Columns = append(s.Columns, event.Column{Name: name, Type: kind})
	}
	for _, s := range []*event.Schema{nil, {Open: true}, s} {
		likeJSON[row](t, s, text)
		likeJSON[*row](t, s, text)
		likeJSON[map[string]any](t, s, text)
		likeJSON[shouter](t, s, text)
	}
	// A host's own struct, as json.Marshal wrote it.
	likeJSON[struct{ Name sql.NullString }](t, nil, ` { "Name" : {"String":"a","Valid":true} } `)
	likeJSON[struct{ ID, UserID int }](t, &event.Schema{Open: true}, `{"_id":"x","user_id":"y"}`)
}

func TestEachFieldGetsItsBestColumn(t *testing.T) {
	type row struct {
		A       string `db:"b" json:"a"`
		Title   string `json:"heading"`
		UserID  string
		Op      string
		Skipped string `db:"-"`
		Sum     string `db:"-" json:"total"`
	}
	const text = `{"b":"1","a":"2","heading":"3","title":"4","userid":"5","user_id":"6","__op":"7","skipped":"8","sum":"9"}`
	s := texts("b", "a", "heading", "title", "userid", "user_id", "__op", "skipped", "sum")
	if got := decode[row](t, s, text); got != (row{A: "1", Title: "3", UserID: "5"}) {
		t.Errorf("got %+v", got)
	}
	if err := New[row]().Fits(s); err == nil || !strings.Contains(err.Error(), "[Op]") {
		t.Errorf("Fits: %v", err)
	}
}

type fussy struct{ Panics bool }

func (*fussy) Scan(src any) error {
	if _, isText := src.(string); isText {
		panic(src)
	}
	return errors.New(fmt.Sprint("no ", src))
}

func TestAnErrorNamesTheColumnAndNoValue(t *testing.T) {
	type row struct {
		Small int8
		Whole int
		At    time.Time
		Took  time.Duration
		Fussy fussy
		Level level
		Days  []time.Time
		Total json.Number
		Coded []byte `json:"coded"`
	}
	for value, column := range map[string]event.Column{
		`987654`:        {Name: "small", Type: event.Int},
		`987654.5`:      {Name: "whole", Type: event.Decimal},
		`"987654"`:      {Name: "at", Type: event.Timestamp},
		`"P987654Y"`:    {Name: "took", Type: event.Interval},
		`{"a":987654}`:  {Name: "fussy", Type: event.JSON},
		`"0987654"`:     {Name: "level"},
		`["987654"]`:    {Name: "days", Type: event.Array, Elem: &event.Column{Type: event.Date}},
		`"x987654"`:     {Name: "total"},
		`"987654!"`:     {Name: "coded", Type: event.Text},
		`"2024-00-15"`:  {Name: "at", Type: event.Date},
		`"infinity"`:    {Name: "at", Type: event.Date},
		`"987654-13-1"`: {Name: "at", Type: event.Date},
	} {
		err := New[row]().Decode(new(row), Row{JSON: fmt.Appendf(nil, `{%q:%s}`, column.Name, value), Schema: table(column)})
		if err == nil || strings.Contains(err.Error(), "987654") || !strings.Contains(err.Error(), `"`+column.Name+`"`) {
			t.Errorf("%s: %v", value, err)
		}
	}
}

func TestATextThatIsNoUTF8(t *testing.T) {
	var got struct {
		A []byte
		B string `db:"b"`
		C sql.NullString
	}
	row := Row{JSON: []byte(`{"a":"\ufffd","b":"\ufffd","c":"\ufffd"}`), Schema: texts("a", "b", "c")}
	for _, c := range row.Schema.Columns {
		row.Verbatim = append(row.Verbatim, event.Verbatim{Column: c.Name, Text: []byte("\xe9")})
	}
	if err := decodeInto(&got, row); err != nil || string(got.A)+got.B+got.C.String != "\xe9\xe9\xe9" {
		t.Errorf("got %#v, %v", got, err)
	}
}

func decodeInto[T any](to *T, row Row) error { return New[T]().Decode(to, row) }

func TestDecodeOverKeepsWhatIsHeld(t *testing.T) {
	type row struct {
		*Base
		Big sql.NullString `db:"large" json:"-"`
	}
	held, got := row{&Base{"a", "old"}, sql.NullString{String: "big", Valid: true}}, row{}
	err := New[row]().DecodeOver(&got, Row{JSON: []byte(`{"id":"b"}`), Schema: texts("id", "name", "large")}, &held, []string{"name", "large"})
	if err != nil || *got.Base != (Base{"b", "old"}) || got.Big != held.Big || held.ID != "a" {
		t.Errorf("got %+v from %+v, %v", got, held, err)
	}
}

func TestKeys(t *testing.T) {
	one, two := table(event.Column{Name: "id", Type: event.Bytes}), texts("id", "name")
	one.Key, two.Key = []string{"id"}, []string{"id", "name"}
	var id string
	if err := New[string]().DecodeKey(&id, Row{JSON: []byte(`{"id":"AAE="}`), Schema: one}); err != nil || id != "\x00\x01" {
		t.Errorf("got %q, %v", id, err)
	}
	for want, err := range map[string]error{
		"<nil>":          errors.Join(New[Base]().FitsKey(two), New[time.Time]().FitsKey(one), New[sql.NullString]().FitsKey(one)),
		"no key":         New[string]().FitsKey(texts("id")),
		"takes a struct": New[string]().FitsKey(two),
		`column "name"`:  New[struct{ ID string }]().FitsKey(two),
		"fields [Name]":  New[Base]().FitsKey(one),
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
