package verify

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// A table is a Scanner of one table in memory.
type table struct {
	schema *event.Schema
	rows   []event.Change
	err    error
}

func newTable(schema *event.Schema, rows ...string) *table {
	t := &table{schema: schema}
	for _, row := range rows {
		t.rows = append(t.rows, event.Change{Op: event.Read, After: []byte(row)})
	}
	return t
}

func (t *table) Tables(context.Context) ([]sources.Table, error) { return nil, errors.ErrUnsupported }

func (t *table) Scan(_ context.Context, _ string, row func(*event.Change) error) error {
	for i := range t.rows {
		if err := row(&t.rows[i]); err != nil {
			return err
		}
	}
	return t.err
}

func tryCompare(t *testing.T, from, to *table, opts Options) (Result, error) {
	return compareOne(t, from, to, Pair{From: sources.Table{Name: "t", Schema: from.schema}, To: sources.Table{Name: "t", Schema: to.schema}}, opts)
}

func compareOne(t *testing.T, from, to sources.Scanner, pair Pair, opts Options) (result Result, err error) {
	err = Compare(t.Context(), Open(from), Open(to), []Pair{pair}, opts, func(r Result) error {
		result = r
		return nil
	})
	return result, err
}

func compare(t *testing.T, from, to *table, opts Options) Result {
	t.Helper()
	r, err := tryCompare(t, from, to, opts)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func idAndV(key ...string) *event.Schema {
	return &event.Schema{Key: key, Columns: []event.Column{{Name: "id", Type: event.Int}, {Name: "v"}}}
}

func TestNamesTheKeys(t *testing.T) {
	from := newTable(idAndV("id"), `{"id":3,"v":"c"}`, `{"id":1,"v":"a"}`, `{"id":2,"v":null}`, `{"id":5}`)
	to := newTable(idAndV(), `{"id":4,"v":"d"}`, `{"v":"","id":2}`, `{"id":1,"v":"a","theirs":1}`, `{"id":5,"v":null}`)
	want := Result{Table: "t", Target: "t", Verdict: Differs, Rows: 4, Missing: 1, Extra: 1, Changed: 1,
		Examples: []Difference{{Changed, `{"id":2}`}, {Missing, `{"id":3}`}}}
	if got := compare(t, from, to, Options{Examples: 2}); !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v", got)
	}
}

// The counts are those of a model, with and without keys, wherever runs are cut.
func TestCountsAcrossSpills(t *testing.T) {
	for seed := range uint64(40) {
		rng, keyed := rand.New(rand.NewPCG(seed, 0)), seed%2 == 0
		from, to, want := newTable(idAndV()), newTable(idAndV()), Result{Table: "t", Target: "t", Verdict: Differs}
		if keyed {
			from.schema = idAndV("id")
		}
		// With no key, rows differ only past the label.
		add := func(t *table, id, v, copies int) {
			for range copies {
				t.rows = append(t.rows, event.Change{After: fmt.Appendf(nil, `{"id":%d,"v":"%s%d"}`, id/(1+int(seed%2)*9), strings.Repeat("x", labelSize), id*2+v)})
			}
		}
		for _, id := range rng.Perm(200) {
			a, b, v := rng.IntN(4), rng.IntN(4), 0
			if keyed {
				if a, b, v = min(a, 1), min(b, 1), rng.IntN(2); a == b {
					want.Changed += int64(a * v)
				}
			}
			add(from, id, 0, a)
			add(to, id, v, b)
			want.Rows, want.Missing, want.Extra = want.Rows+int64(a), want.Missing+int64(max(a-b, 0)), want.Extra+int64(max(b-a, 0))
		}
		rng.Shuffle(len(to.rows), reflect.Swapper(to.rows))
		dir := t.TempDir()
		if got := compare(t, from, to, Options{Memory: 1 << rng.IntN(17), Suspects: 1 << rng.IntN(10), TempDir: dir}); !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: got %+v, want %+v", seed, got, want)
		}
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Fatalf("left %v behind", left)
		}
	}
}

func TestContent(t *testing.T) {
	of := func(kind event.Type) event.Column { return event.Column{Type: kind} }
	text, decimals := of(event.Text), event.Column{Type: event.Array, Elem: new(of(event.Decimal))}
	for _, c := range []struct {
		from, to          event.Column
		value, same, near string
	}{
		{of(event.Decimal), of(event.Decimal), `1.50`, `15e-1`, `1.500000000000000000000001`},
		{of(event.Int), of(event.Decimal), `9007199254740993`, `9007199254740993.0`, `9007199254740992`},
		{of(event.Decimal), of(event.Decimal), `"NaN"`, `"NaN"`, `null`},
		{event.Column{Type: event.Float, Precision: 32}, of(event.Float), `1.1`, `1.100000023841858`, `1.1000001`},
		{of(event.Float), of(event.Float), `0.1`, `1e-1`, `0.10000000000000002`},
		{of(event.Bool), of(event.Int), `true`, `1`, `2`},
		{text, text, `"é\n"`, `"\u00e9\u000a"`, `"é\n "`},
		{text, text, `"1.0"`, `"1.0"`, `"1"`},
		{text, text, `"null"`, `"null"`, `null`},
		{text, event.Column{Native: "character(4)"}, `"ab"`, `"ab  "`, `" ab "`},
		{of(event.Timestamp), of(event.Text), `"2020-01-02T03:04:50"`, `"2020-01-02 03:04:50"`, `"2020-01-02 03:04:05"`},
		{of(event.TimestampTZ), of(event.Timestamp), `"2020-01-02T03:04:50.000Z"`, `"2020-01-02T03:04:50"`, `"2020-01-02T03:04:05"`},
		{of(event.TimeTZ), of(event.TimeTZ), `"03:04:05.10+07:00"`, `"03:04:05.1+07:00"`, `"03:04:05.1+07:30"`},
		{of(event.Time), of(event.Interval), `"-838:09:08.50"`, `"PT-838H-9M-8.5S"`, `"PT-838H9M8.5S"`},
		{of(event.Interval), of(event.Interval), `"P1Y1D"`, `"P12MT24H"`, `"P366D"`},
		{of(event.JSON), of(event.JSON), `{"b":[1.0,{"c":null}],"a":0,"a":1}`, `{"a":1,"b":[1,{"c":null}]}`, `{"a":1,"b":[1,{}]}`},
		{of(event.JSON), of(event.JSON), `1`, `1.0`, `"1"`},
		{of(event.JSON), text, `{"a":"x"}`, `"{\"a\": \"x\"}"`, `"{\"a\": \"y\"}"`},
		{decimals, text, `[[1.0,null],[2,3]]`, `"[[1,null],[2,3.0]]"`, `"[1,null,2,3]"`},
	} {
		c.from.Name, c.to.Name = "v", "V"
		from := newTable(&event.Schema{System: "postgres", Columns: []event.Column{c.from}}, `{"v":`+c.value+`}`)
		for value, want := range map[string]bool{c.same: true, c.near: false} {
			to := newTable(&event.Schema{System: "vertica", Columns: []event.Column{c.to}}, `{"V":`+value+`}`)
			if r := compare(t, from, to, Options{Examples: 2}); r.Verdict.Fails() == want {
				t.Errorf("%v %s against %s: %+v", c.from.Type, c.value, value, r.Examples)
			}
		}
	}
}

func TestWhatJSONCannotTell(t *testing.T) {
	for _, c := range []struct {
		kind            event.Type
		value, verbatim string
		equal           bool
	}{{event.JSON, `null`, `null`, false}, {event.Array, `[1]`, `[0:0]={1}`, false}, {event.Text, `"\ufffd"`, "\xff", false}, {event.JSON, `[1]`, `[ 1 ]`, true}} {
		schema := &event.Schema{System: "postgres", Columns: []event.Column{{Name: "v", Type: c.kind}}}
		exact, plain := newTable(schema, `{"v":`+c.value+`}`), newTable(schema, `{"v":`+c.value+`}`)
		exact.rows[0].Verbatim = []event.Verbatim{{Column: "v", Text: []byte(c.verbatim)}}
		if compare(t, exact, exact, Options{}).Verdict.Fails() || compare(t, exact, plain, Options{}).Verdict.Fails() == c.equal {
			t.Errorf("%q is misjudged", c.verbatim)
		}
	}
}

func TestDocuments(t *testing.T) {
	open := &event.Schema{Open: true, Key: []string{"_id"}, Columns: []event.Column{{Name: "_id"}, {Name: "n", Type: event.Int}}}
	flat := &event.Schema{Columns: open.Columns}
	from := newTable(open, `{"_id":"a","_rev":"1-x","n":1,"late":[true],"none":null}`)
	for _, c := range []struct {
		schema  *event.Schema
		row     string
		changed int64
	}{
		{open, `{"none":null,"late":[true],"n":1.0,"_id":"a","_rev":"7-y"}`, 0},
		{open, `{"_id":"a","n":1,"late":[true]}`, 1},
		{open, `{"_id":"a","n":"1","late":[true],"none":null}`, 1},
		{flat, `{"_id":"a","n":1,"late":[true],"other":null}`, 0},
		{flat, `{"_id":"a","n":1,"late":[true],"other":1}`, 1},
		{flat, `{"_id":"a","n":1}`, 1},
	} {
		if r := compare(t, from, newTable(c.schema, c.row), Options{}); r.Changed != c.changed || r.Missing+r.Extra > 0 {
			t.Errorf("%s: %+v", c.row, r)
		}
	}
}

func TestTablesAndColumns(t *testing.T) {
	whole, empty := sources.Table{Name: "t", Schema: idAndV()}, newTable(idAndV())
	narrow := sources.Table{Name: "t", Schema: &event.Schema{Columns: idAndV().Columns[:1]}}
	for name, c := range map[string]struct {
		Pair
		want Verdict
	}{
		"an optional table is absent": {Pair{From: whole}, Equal},
		"a required table is absent":  {Pair{From: whole, Required: true}, Differs},
		"a column is missing":         {Pair{From: whole, To: narrow}, Differs},
		"a column is stale":           {Pair{From: narrow, To: whole, Surplus: Surplus{StaleColumns: []string{"v"}}}, Differs},
		"a column is parked":          {Pair{From: narrow, To: whole, Surplus: Surplus{ParkedColumns: []string{"v"}}}, Equal},
	} {
		if r, err := compareOne(t, empty, empty, c.Pair, Options{}); err != nil || r.Verdict != c.want {
			t.Errorf("%s: %+v, %v", name, r, err)
		}
	}
}

func TestNumbersKeepTheirValue(t *testing.T) {
	rng, spelling := rand.New(rand.NewPCG(1, 0)), map[string]string{}
	for range 5000 {
		text := fmt.Sprintf("%d.%03de%d", rng.IntN(41)-20, rng.IntN(3)*50, rng.IntN(101)-50)
		out, ok := appendNumber(nil, []byte(text))
		want, _ := new(big.Rat).SetString(text)
		got, _ := new(big.Rat).SetString(string(out))
		if earlier, seen := spelling[want.String()]; !ok || got.Cmp(want) != 0 || seen && earlier != string(out) {
			t.Fatalf("%s became %s; an equal one became %q", text, out, earlier)
		}
		spelling[want.String()] = string(out)
	}
}

func TestFailureIsNoVerdict(t *testing.T) {
	good, broken := newTable(idAndV(), `{"id":1}`), newTable(idAndV(), `{"id":1}`)
	broken.err = errors.New("cut off")
	if _, err := tryCompare(t, good, broken, Options{}); !errors.Is(err, broken.err) {
		t.Errorf("a failed scan gave %v", err)
	}
	if _, err := tryCompare(t, good, newTable(idAndV(), `{"id":`), Options{}); err == nil {
		t.Error("a malformed row passed")
	}
	if _, err := tryCompare(t, good, good, Options{Memory: 1, TempDir: t.TempDir() + "/absent"}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a failed spill gave %v", err)
	}
}

func TestPairs(t *testing.T) {
	tables := func(names string) (list []sources.Table) {
		for name := range strings.FieldsSeq(names) {
			list = append(list, sources.Table{Name: name})
		}
		return list
	}
	for _, c := range []struct {
		from, to string
		renames  map[string]string
		want     string
	}{
		{"a.t b.t a.u", "b.t a.t", nil, "a.t,b.t,"},
		{"a.t b.t", "b.t", nil, ",b.t"},
		{"shop.Orders docs shop.x", "shop_orders public.docs public.x", nil, "shop_orders,public.docs,public.x"},
		{"a.t a.u", "a.t a.v", map[string]string{"a.u": "a.t", "a.t": "b.v"}, "a.v,a.t"},
		{"t", "a.t b.t", nil, "not clear"},
		{"a.t b.t", "t", nil, "not clear"},
		{"t u", "t", map[string]string{"u": "t"}, "not clear"},
		{"s t", "s t", map[string]string{"t": "u"}, "s,"},
	} {
		pairs, err := Pairs(tables(c.from), tables(c.to), c.renames)
		var names []string
		for _, p := range pairs {
			names = append(names, p.To.Name)
		}
		if got := strings.Join(names, ","); got != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s in %s: got %q, %v", c.from, c.to, got, err)
		}
	}
}

func TestExcludedFieldsAreComparedOnNeitherSide(t *testing.T) {
	documents := &event.Schema{Open: true, Key: []string{"id"}, Columns: []event.Column{{Name: "id", Type: event.Int}, {Name: "j", Type: event.JSON}}}
	withJ := func(kind event.Type) *event.Schema {
		return &event.Schema{Key: []string{"id"}, Columns: []event.Column{{Name: "id", Type: event.Int}, {Name: "j", Type: kind}}}
	}
	const masked, inText = `{"id":1,"ssn":"***","j":[{"pin":"***","n":7}]}`, `{"id":1,"ssn":"***","j":"[{\"pin\":\"***\",\"n\":7}]"}`
	for name, c := range map[string]struct {
		from, to *event.Schema
		row      string
	}{
		"documents":               {documents, documents, masked},
		"documents in columns":    {documents, withJ(event.Text), inText},
		"a JSON column":           {withJ(event.JSON), withJ(event.JSON), masked},
		"a JSON column as a text": {withJ(event.JSON), withJ(event.Text), inText},
	} {
		from, opts := newTable(c.from, `{"id":1,"j":[{"n":7}]}`), Options{Excluded: []string{"t.ssn", "t.j.pin", "other.j"}}
		if got := compare(t, from, newTable(c.to, c.row), opts); got.Verdict != Equal {
			t.Errorf("%s: got %+v", name, got)
		}
		if got := compare(t, from, newTable(c.to, strings.Replace(c.row, "7", "8", 1)), opts); got.Changed != 1 {
			t.Errorf("%s, with another value beside the excluded one: got %+v", name, got)
		}
	}
}
