package lakerow

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/google/uuid"
	"github.com/parquet-go/parquet-go"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
)

// Encode undoes [Codec.Decode]: it appends the image of row, and returns its verbatim
// values as those of [event.ImageAfter]. A member of [Unfit] that is no field's comes
// last, under its label. The results share no bytes with row.
func (c *Codec) Encode(dst []byte, row parquet.Row) (image []byte, verbatim []event.Verbatim, err error) {
	var unfit map[string]json.RawMessage
	if v := row[c.unfit]; !v.IsNull() {
		if unfit, err = members(v.ByteArray()); err != nil {
			return dst, nil, err
		}
	}
	for n, i := range c.sourced {
		f, v := &c.fields[i], row[i]
		label := cmp.Or(f.Label, f.Name)
		raw := unfit[label]
		delete(unfit, label)
		dst = append(dst, c.labels[n]...)
		start := len(dst)

		// A column with a verbatim value is never NULL, unlike one with a stray object.
		text, isVerbatim := readVerbatim(raw)
		if isVerbatim = isVerbatim && !v.IsNull(); raw != nil && !isVerbatim {
			dst = append(dst, raw...)
			continue
		}
		dst = appendValue(dst, f, v)
		if f.Type.Kind == JSON && !v.IsNull() && !isVerbatim {
			text = v.ByteArray()
			isVerbatim = jsonx.IsNull(text) || len(dst)-start != len(text)
		}
		if isVerbatim {
			verbatim = append(verbatim, event.Verbatim{Column: f.Column.Name, Text: bytes.Clone(text)})
		}
	}
	n := len(c.sourced)
	if len(unfit) > 0 {
		for _, name := range slices.Sorted(maps.Keys(unfit)) {
			dst = append(append(dst, jsonx.Label(n, name)...), unfit[name]...)
			n++
		}
	}
	if n == 0 {
		dst = append(dst, '{')
	}
	return append(dst, '}'), verbatim, nil
}

func members(object []byte) (map[string]json.RawMessage, error) {
	all := map[string]json.RawMessage{}
	err := jsonx.Fields(object, func(name, value []byte) error {
		all[string(name)] = value
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("the column %s: %w", Unfit, err)
	}
	return all, nil
}

func readVerbatim(raw []byte) (text []byte, ok bool) {
	if quoted, found := bytes.CutPrefix(raw, []byte(verbatimText)); found {
		text, err := jsonx.Unquote(nil, bytes.TrimSuffix(quoted, []byte("}")))
		return text, err == nil
	}
	if quoted, found := bytes.CutPrefix(raw, []byte(verbatimBase64)); found {
		var decoded []byte
		err := json.Unmarshal(bytes.TrimSuffix(quoted, []byte("}")), &decoded)
		return decoded, err == nil
	}
	return nil, false
}

func appendValue(dst []byte, f *Field, v parquet.Value) []byte {
	if v.IsNull() {
		return append(dst, "null"...)
	}
	switch f.Type.Kind {
	case Boolean:
		return strconv.AppendBool(dst, v.Boolean())
	case Int, Long:
		return strconv.AppendInt(dst, integer(v), 10)
	case Float, Double:
		if v.Kind() == parquet.Float {
			return jsonx.AppendFloat(dst, float64(v.Float()), floatBits(f))
		}
		return jsonx.AppendFloat(dst, v.Double(), floatBits(f))
	case Decimal:
		return appendDecimal(dst, v, f.Type.Scale)
	case Date:
		return appendTime(dst, integer(v)*microsPerDay, dateLayout)
	case Time:
		return appendTime(dst, v.Int64(), clockLayout)
	case Timestamp:
		return appendTime(dst, v.Int64(), dateLayout+"T"+clockLayout)
	case TimestampTZ:
		return appendTime(dst, v.Int64(), dateLayout+"T"+clockLayout+"Z")
	case UUID:
		var id uuid.UUID
		copy(id[:], v.ByteArray())
		return jsonx.AppendString(dst, id.String())
	case Binary:
		return jsonx.AppendBytes(dst, v.ByteArray())
	case JSON:
		if compact, ok := jsonx.AppendCompact(dst, v.ByteArray()); ok {
			return compact
		}
		return append(dst, v.ByteArray()...) // nested too deeply to check
	default:
		if f.Column.Type == event.Decimal && !isNonNumber(v.ByteArray()) {
			return append(dst, v.ByteArray()...)
		}
		return jsonx.AppendString(dst, v.ByteArray())
	}
}
