package lakerow

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/parquet-go/parquet-go"
	"pgregory.net/rapid"

	"github.com/walrill/walrill/event"
)

func fieldsOf(c event.Column) []Field {
	c.Name = "v"
	return []Field{{ID: 7, Name: "v", Type: TypeOf(&c), Column: &c}, {ID: 1, Name: Unfit, Type: Type{Kind: JSON}}}
}

// throughFile returns the row of image as a file gives it back.
func throughFile(t *testing.T, fields []Field, image string, verbatim ...event.Verbatim) parquet.Row {
	t.Helper()
	row := make(parquet.Row, len(fields))
	codec := NewCodec(fields, 1)
	for range 2 { // a field's first value takes another way than the rest
		if err := codec.Decode(row, []byte(image), event.ImageAfter, verbatim); err != nil {
			t.Fatal(err)
		}
	}
	var file bytes.Buffer
	w := NewWriter(&file, Schema(fields))
	if _, err := w.WriteRows([]parquet.Row{row}); err != nil {
		t.Fatal(err)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	r, rows := parquet.NewReader(bytes.NewReader(file.Bytes())), make([]parquet.Row, 1)
	if n, err := r.ReadRows(rows); n != 1 || err != nil && !errors.Is(err, io.EOF) {
		t.Fatal(n, err)
	}
	if first := r.Schema().Fields()[0]; first.Name() != "v" || first.ID() != 7 {
		t.Fatalf("the first field is %s, with id %d", first.Name(), first.ID())
	}
	return rows[0]
}

func TestEveryValueComesBack(t *testing.T) {
	type col = event.Column
	decimal := func(p, s int) col { return col{Type: event.Decimal, Precision: p, Scale: s} }
	for _, c := range []struct {
		column col
		want   string
		fit    string // values, with | between them
		unfit  string
	}{
		{col{Type: event.Bool}, "boolean", `true|false|null`, `1|"true"`},
		{col{Type: event.Int, Precision: 32}, "int", `0|-2147483648|2147483647`, `2147483648|1.5|"1"`},
		{col{Type: event.Int, Precision: 32, Unsigned: true}, "long", `4294967295`, `{"verbatim":"a stray object"}`},
		{col{Type: event.Int}, "long", `-9223372036854775808|9223372036854775807`, `9223372036854775808|99999999999999999999`},
		{col{Type: event.Int, Precision: 64, Unsigned: true}, "decimal(20, 0)", `18446744073709551615|0`, `1e3`},
		{decimal(9, 2), "decimal(9, 2)", `-9999999.99|0.00|-0.01`, `"NaN"|10000000.00|0.001`},
		{decimal(18, 0), "decimal(18, 0)", `-999999999999999999`, `"Infinity"`},
		{decimal(38, 38), "decimal(38, 38)", `-0.` + strings.Repeat("9", 38), `1`},
		{decimal(2, -3), "decimal(5, 0)", `99000`, `100000`},
		{decimal(3, 5), "decimal(5, 5)", `0.00999`, `1.00000`},
		{decimal(39, 0), "string", strings.Repeat("9", 39), `"12"`},
		{decimal(0, 0), "string", `1.50|-1e400|"NaN"|"-Infinity"`, `true`},
		{col{Type: event.Float, Precision: 32}, "float", `0.1|"NaN"|"-Infinity"|-0`, `1e300|"1"`},
		{col{Type: event.Float, Precision: 64}, "double", `5e-324|"Infinity"`, `[]`},
		{col{Type: event.Bytes}, "binary", `""|"AP8="`, `"!"`},
		{col{Type: event.Text}, "string", `""|"é\n\"\u0000"|"null"`, `1|{"a":1}`},
		{col{Type: event.Date}, "date", `"0001-01-01"|"1969-12-31"|"2024-02-29"|"9999-12-31"`,
			`"infinity"|"0044-03-15 BC"|"10000-01-01"|"0000-00-00"|"2023-02-29"|"2024-00-15"`},
		{col{Type: event.Time}, "time", `"00:00:00"|"23:59:59.999999"|"01:02:03.5"`, `"24:00:00"|"-838:59:59"|"01:02:03.1234567"`},
		{col{Type: event.Timestamp}, "timestamp", `"1969-12-31T23:59:59.5"`, `"-infinity"|"0000-00-00 00:00:00"`},
		{col{Type: event.TimestampTZ}, "timestamptz", `"2024-02-29T01:02:03Z"`, `"294276-12-31 23:59:59+00"`},
		{col{Type: event.UUID}, "uuid", `"00112233-4455-6677-8899-aabbccddeeff"`, `"x"`},
		{col{Type: event.Interval}, "string", `"P1Y-2DT3S"`, `0`},
		{col{Type: event.Array}, "string", `[[1,null],[2,3]]`, ``},
		{col{Type: event.JSON}, "string", `{"a":[1]}|"text"|null`, ``},
	} {
		fields := fieldsOf(c.column)
		if got := fields[0].Type.String(); got != c.want {
			t.Errorf("%+v is a %s, want %s", c.column, got, c.want)
		}
		fit := strings.Split(c.fit, "|")
		for i, value := range append(fit, strings.FieldsFunc(c.unfit, func(r rune) bool { return r == '|' })...) {
			image := `{"v":` + value + `}`
			row := throughFile(t, fields, image)
			if row[1].IsNull() != (i < len(fit)) {
				t.Errorf("%s %s: %s is %v", c.want, value, Unfit, row[1])
			}
			if got, verbatim, err := NewCodec(fields, 1).Encode(nil, row); string(got) != image || verbatim != nil || err != nil {
				t.Errorf("%s %s came back as %s, %v, %v", c.want, value, got, verbatim, err)
			}
		}
	}
}

func TestWhatLiesBeyondTheCalendarKeepsItsOrder(t *testing.T) {
	for _, c := range []struct {
		of          event.Type
		value, want string
	}{
		{event.Date, "infinity", `"9999-12-31"`},
		{event.Date, "0044-03-15 BC", `"0001-01-01"`},
		{event.Date, "0000-00-00", `null`},
		{event.Timestamp, "-infinity", `"0001-01-01T00:00:00"`},
		{event.TimestampTZ, "10000-01-01 00:00:00+00", `"9999-12-31T23:59:59.999999Z"`},
	} {
		fields := fieldsOf(event.Column{Type: c.of})
		row := throughFile(t, fields, `{"v":"`+c.value+`"}`)
		if got := appendValue(nil, &fields[0], row[0]); string(got) != c.want {
			t.Errorf("%s is %s in its column, want %s", c.value, got, c.want)
		}
	}
}

func TestVerbatimAndExtraFieldsComeBack(t *testing.T) {
	for _, c := range []struct {
		of                 event.Type
		image, text, unfit string
	}{
		{event.JSON, `{"v":null}`, `null`, ``},
		{event.JSON, `{"v":{"a":1}}`, `{"a": 1}`, ``},
		{event.Array, `{"v":[1,2]}`, `[0:1]={1,2}`, `{"v":{"verbatim":"[0:1]={1,2}"}}`},
		{event.Text, `{"v":"�"}`, "\xff", `{"v":{"verbatim_base64":"/w=="}}`},
		{event.Array, `{"v":[1],"x":{"y":2}}`, `[2:2]={1}`, `{"x":{"y":2},"v":{"verbatim":"[2:2]={1}"}}`},
	} {
		fields, want := fieldsOf(event.Column{Type: c.of}), []event.Verbatim{{Column: "v", Text: []byte(c.text)}}
		row := throughFile(t, fields, c.image, event.Verbatim{Image: event.ImageBefore, Column: "v"}, want[0])
		if got := string(row[1].ByteArray()); got != c.unfit {
			t.Errorf("%s: %s is %s, want %s", c.image, Unfit, got, c.unfit)
		}
		if image, verbatim, err := NewCodec(fields, 1).Encode(nil, row); string(image) != c.image || !cmp.Equal(verbatim, want) || err != nil {
			t.Errorf("%s came back as %s, %q, %v", c.image, image, verbatim, err)
		}
	}
}

func TestDecimalsAndTimestampsAgreeWithTheStandardLibrary(t *testing.T) {
	for p := 19; p <= maxDigits; p++ {
		limit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(p)), nil)
		if want := (limit.BitLen() + 1 + 7) / 8; decimalBytes(p) != want {
			t.Errorf("%d digits take %d bytes, want %d", p, decimalBytes(p), want)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		precision := rapid.IntRange(1, maxDigits).Draw(t, "precision")
		scale := rapid.IntRange(0, precision).Draw(t, "scale")
		digits := rapid.StringMatching(fmt.Sprintf(`-?[1-9][0-9]{0,%d}`, precision-1)).Draw(t, "digits")
		n, _ := new(big.Rat).SetString(fmt.Sprintf("%se-%d", digits, scale))
		var v parquet.Value
		ok := new(Codec).setDecimal(&v, Type{Decimal, precision, scale}, []byte(n.FloatString(scale)))
		if got := string(appendDecimal(nil, v, 0)); !ok || got != digits {
			t.Fatalf("unscaled, it is %s, %v", got, ok)
		}
		micros := rapid.Int64Range(firstDay*microsPerDay, (lastDay+1)*microsPerDay-1).Draw(t, "micros")
		if got, ok := parseTimestamp([]byte(time.UnixMicro(micros).UTC().Format(time.RFC3339Nano)), true); !ok || got != micros {
			t.Fatalf("it reads as %d, %v", got, ok)
		}
	})
}

func TestDecodeAllocatesNothing(t *testing.T) {
	for of, value := range map[event.Type]string{event.Text: `"a\n"`, event.Float: `1.5`, event.Bytes: `"AP8="`, event.Date: `"infinity"`} {
		c, row, image := NewCodec(fieldsOf(event.Column{Type: of}), 1), make(parquet.Row, 2), []byte(`{"v":`+value+`}`)
		if n := testing.AllocsPerRun(10, func() { c.Reset(); _ = c.Decode(row, image, event.ImageAfter, nil) }); n > 0 {
			t.Errorf("%s: %v allocations", of, n)
		}
	}
}
