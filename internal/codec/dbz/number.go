package dbz

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
)

const (
	connectTypes     = "org.apache.kafka.connect.data."
	connectDecimal   = connectTypes + "Decimal"
	decimalPrecision = "connect.decimal.precision"
	variableDecimal  = dataTypes + "VariableScaleDecimal"
)

var errNoDecimal = errors.New("the value is not a decimal")

func (c *Config) mapInt(from event.Column) column {
	to := column{schema: required("int64", ""), convert: appendAsIs, zero: "0"}
	switch bits := from.SignedBits(); {
	case strings.HasPrefix(strings.ToLower(from.Native), "year"):
		to.schema = logical("int32", timeTypes+"Year")
	case bits <= 8:
		to.schema.kind = "int8"
	case bits <= 16:
		to.schema.kind = "int16"
	case bits <= 32:
		to.schema.kind = "int32"
	case bits > 64 && c.PreciseUnsigned:
		return fixedDecimal(0, [2]string{decimalPrecision, "20"})
	case bits > 64:
		to.convert = func(dst, value []byte) ([]byte, error) {
			if _, err := strconv.ParseInt(string(value), 10, 64); err != nil {
				return dst, errUnfit
			}
			return append(dst, value...), nil
		}
	}
	return to
}

func mapFloat(from event.Column) column {
	to := column{schema: required("double", ""), convert: appendFloat, zero: "0.0"}
	switch {
	case from.Precision == 32 && strings.HasPrefix(from.Declared, "float("):
		to.convert = func(dst, value []byte) ([]byte, error) {
			f, err := strconv.ParseFloat(string(value), 32)
			if err != nil {
				return dst, errUnfit
			}
			return appendDouble(dst, f), nil
		}
	case from.Precision == 32:
		to.schema.kind = "float"
	}
	return to
}

func (c *Config) mapDecimal(from event.Column) column {
	scale := from.Scale
	if scale < 0 {
		scale &= 0x7ff // Debezium takes PostgreSQL's 11 bits to have no sign
	}
	switch {
	case c.Decimals == DecimalsDouble:
		return column{schema: required("double", ""), zero: "0.0", convert: appendDecimalAsDouble}
	case c.Decimals == DecimalsString:
		to := c.text(required("string", ""), appendDecimalAsString)
		if to.zero = `"0"`; from.Scale < 0 {
			to.convert = func(dst, value []byte) ([]byte, error) {
				if value[0] != '"' {
					value = fmt.Appendf(nil, "%s.%0*d", value, scale, 0)
				}
				return appendDecimalAsString(dst, value)
			}
		}
		return to
	case from.Native == "money":
		return fixedDecimal(from.Scale)
	case from.Precision > 0:
		return fixedDecimal(scale, [2]string{decimalPrecision, strconv.Itoa(from.Precision)})
	}
	var d decimal
	return column{
		schema: structure(variableDecimal, 1, required("int32", "scale"), required("bytes", "value")).documented("Variable scaled decimal"),
		zero:   `{"scale":0,"value":"AA=="}`,
		convert: func(dst, value []byte) ([]byte, error) {
			if err := d.parse(value); err != nil {
				return dst, err
			}
			d.rescale(0) // as far as it goes, so that equal numbers are one key
			dst = strconv.AppendInt(append(dst, `{"scale":`...), int64(d.scale), 10)
			return append(d.appendUnscaled(append(dst, `,"value":`...)), '}'), nil
		},
	}
}

func appendDecimalAsDouble(dst, value []byte) ([]byte, error) {
	f, err := strconv.ParseFloat(string(bare(value)), 64)
	if errors.Is(err, strconv.ErrRange) {
		return dst, errUnfit
	} else if err != nil {
		return dst, errNoDecimal
	}
	return appendDouble(dst, f), nil
}

func appendDecimalAsString(dst, value []byte) ([]byte, error) {
	switch string(value) {
	case `"NaN"`:
		return append(dst, `"NAN"`...), nil
	case `"Infinity"`:
		return append(dst, `"POSITIVE_INFINITY"`...), nil
	case `"-Infinity"`:
		return append(dst, `"NEGATIVE_INFINITY"`...), nil
	}
	return appendText(dst, value)
}

func fixedDecimal(scale int, parameters ...[2]string) column {
	var d decimal
	parameters = append([][2]string{{"scale", strconv.Itoa(scale)}}, parameters...)
	return column{schema: logical("bytes", connectDecimal, parameters...), zero: `"AA=="`, convert: func(dst, value []byte) ([]byte, error) {
		if err := d.parse(value); err != nil {
			return dst, err
		}
		if !d.rescale(scale) {
			return dst, errUnfit
		}
		return d.appendUnscaled(dst), nil
	}}
}

// A decimal is digits times ten to the power of -scale.
type decimal struct {
	negative bool
	digits   []byte
	scale    int
}

func (d *decimal) parse(value []byte) error {
	switch string(value) {
	case `"NaN"`, `"Infinity"`, `"-Infinity"`:
		return errUnfit
	}
	rest, negative := bytes.CutPrefix(value, []byte("-"))
	d.negative, d.digits, d.scale = negative, d.digits[:0], 0
	if rest = d.takeDigits(rest); len(rest) > 0 && rest[0] == '.' {
		whole := len(d.digits)
		rest = d.takeDigits(rest[1:])
		d.scale = len(d.digits) - whole
	}
	if len(rest) > 0 && (rest[0] == 'e' || rest[0] == 'E') {
		if exponent, err := strconv.ParseInt(string(rest[1:]), 10, 20); err == nil {
			d.scale, rest = d.scale-int(exponent), nil
		}
	}
	if len(d.digits) == 0 || len(rest) > 0 {
		return errNoDecimal
	}
	return nil
}

func (d *decimal) takeDigits(text []byte) (rest []byte) {
	for len(text) > 0 && text[0]-'0' <= 9 {
		d.digits, text = append(d.digits, text[0]), text[1:]
	}
	return text
}

// rescale reports whether d can have that scale without losing a digit.
func (d *decimal) rescale(scale int) bool {
	for ; d.scale < scale; d.scale++ {
		d.digits = append(d.digits, '0')
	}
	for ; d.scale > scale && len(d.digits) > 0; d.scale-- {
		last := len(d.digits) - 1
		if d.digits[last] != '0' {
			return false
		}
		d.digits = d.digits[:last]
	}
	return true
}

// appendUnscaled appends the shortest big-endian two's complement of the
// digits, in base64.
func (d *decimal) appendUnscaled(dst []byte) []byte {
	var small [8]byte
	b := small[:]
	if len(d.digits) <= 18 {
		var n int64
		for _, digit := range d.digits {
			n = n*10 + int64(digit-'0')
		}
		if d.negative {
			n = -n
		}
		binary.BigEndian.PutUint64(b, uint64(n))
	} else {
		b = d.wide()
	}
	for len(b) > 1 && (b[0] == 0 && b[1] < 0x80 || b[0] == 0xff && b[1] >= 0x80) {
		b = b[1:]
	}
	return jsonx.AppendBytes(dst, b)
}

func (d *decimal) wide() []byte {
	n, _ := new(big.Int).SetString(string(d.digits), 10)
	size := n.BitLen()/8 + 1
	if d.negative && n.Sign() != 0 {
		n.Sub(new(big.Int).Lsh(big.NewInt(1), uint(size*8)), n)
	}
	return n.FillBytes(make([]byte, size))
}
