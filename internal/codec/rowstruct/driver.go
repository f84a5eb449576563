package rowstruct

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
)

var (
	rawMessageType = reflect.TypeFor[json.RawMessage]()
	numberType     = reflect.TypeFor[json.Number]()
)

// fromDriver does what pgx or database/sql does. After a failure, to is zero.
func (s *shape) fromDriver(to reflect.Value, v value) (ok bool) {
	switch {
	case v.null():
		// As with encoding/json, whatever cannot be NULL stays zero.
		ok = !s.scans || scan(to, nil)
		if !ok {
			to.SetZero()
		}
		return true
	case s.scans:
		ok = v.offer(func(src any) bool { return scan(to, src) })
	default:
		ok = s.convert(to, v)
	}
	if !ok {
		to.SetZero()
	}
	return ok
}

// scan takes a panic for a refusal, since many a Scan asserts its own driver's type.
func scan(to reflect.Value, src any) (ok bool) {
	defer func() { _ = recover() }()
	to.SetZero()
	return to.Addr().Interface().(scanner).Scan(src) == nil
}

// offer tries the forms in which drivers give v, that of its own database's first.
func (v value) offer(takes func(src any) bool) bool {
	text := v.text()
	if v.is(event.Interval) {
		if i, ok := parseInterval(text); ok {
			text = i.String()
		}
	}
	if native := v.native(text); native != nil && takes(native) {
		return true
	}
	if v.mysql || v.is(event.Bytes) || v.is(event.JSON) {
		if takes([]byte(text)) || takes(text) {
			return true
		}
	} else if takes(text) || takes([]byte(text)) {
		return true
	}
	if v.is(event.Bool) {
		return takes(digitOf(text))
	}
	t, isTime := parseTime(text)
	return isTime && takes(t)
}

// native returns v as something other than text, or nil.
func (v value) native(text string) any {
	switch {
	case v.is(event.Bool):
		return text == "true"
	case v.is(event.Int):
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return n
		} else if n, err := strconv.ParseUint(text, 10, 64); err == nil {
			return n
		}
	case v.is(event.Float):
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return f
		}
	case v.is(event.Date), v.is(event.Timestamp), v.is(event.TimestampTZ):
		if t, ok := parseTime(text); ok {
			return t
		}
	}
	return nil
}

func digitOf(boolean string) int64 {
	if boolean == "true" {
		return 1
	}
	return 0
}

// text returns v without what JSON has added.
func (v value) text() string {
	switch {
	case v.verbatim != nil:
		return string(v.verbatim)
	case v.is(event.Array):
		return string(v.appendArray(nil))
	case v.is(event.JSON) || v.raw[0] != '"':
		return string(v.raw)
	}
	text, _ := jsonx.Unquote(nil, v.raw) // a source wrote it, or it was checked
	switch {
	case v.is(event.Bytes):
		text, _ = base64.StdEncoding.AppendDecode(nil, text)
	case v.is(event.Bits) && v.mysql:
		if n, ok := new(big.Int).SetString(string(text), 2); ok {
			text = n.FillBytes(make([]byte, (len(text)+7)/8))
		}
	}
	return string(text)
}

// appendArray appends an array as PostgreSQL writes it.
func (v value) appendArray(dst []byte) []byte {
	dst = append(dst, '{')
	_ = jsonx.Elements(v.raw, func(raw []byte) error { // a source wrote it
		switch e := v.element(raw); {
		case e.null():
			dst = append(dst, "NULL"...)
		case e.is(event.Array):
			dst = e.appendArray(dst)
		case e.is(event.Bool):
			dst = append(dst, raw[0])
		case e.is(event.Bytes):
			dst = append(hex.AppendEncode(append(dst, `"\\x`...), []byte(e.text())), '"')
		default:
			dst = appendElement(dst, e.text())
		}
		dst = append(dst, ',')
		return nil
	})
	return append(bytes.TrimSuffix(dst, []byte(",")), '}')
}

func appendElement(dst []byte, text string) []byte {
	if text != "" && !strings.EqualFold(text, "NULL") && !strings.ContainsAny(text, "{},\"\\ \t\n\r\v\f") {
		return append(dst, text...)
	}
	dst = append(dst, '"')
	for _, c := range []byte(text) {
		if c == '"' || c == '\\' {
			dst = append(dst, '\\')
		}
		dst = append(dst, c)
	}
	return append(dst, '"')
}

// convert is for the types that drivers know by themselves.
func (s *shape) convert(to reflect.Value, v value) (ok bool) {
	text := v.text()
	switch p := to.Addr().Interface().(type) {
	case *time.Time:
		*p, ok = parseTime(text)
		return ok
	case *time.Duration:
		if i, isInterval := parseInterval(text); isInterval {
			*p, ok = i.duration()
			return ok
		}
	case *netip.Prefix: // the server leaves out the length of a single address
		addr, err := netip.ParseAddr(text)
		*p = netip.PrefixFrom(addr, addr.BitLen())
		return err == nil
	case *net.HardwareAddr:
		mac, err := net.ParseMAC(text)
		*p = mac
		return err == nil
	case *json.RawMessage:
		*p = json.RawMessage(text)
		return (v.is(event.JSON) || v.is(event.Text) || v.is(event.Bytes)) && json.Valid(*p)
	case *json.Number:
		*p = json.Number(text)
		return v.is(event.Decimal) || v.is(event.Float)
	}
	switch kind := s.Kind(); {
	case s.bound != nil:
		rest, ok := s.setRange(to, text)
		return ok && rest == ""
	case kind == reflect.Slice && s.elem.bound != nil:
		return s.setRanges(to, text)
	case kind == reflect.Struct || kind == reflect.Map || kind == reflect.Slice && !s.holdsBytes():
		// MariaDB's JSON is text, and so is much of SQLite's.
		return v.is(event.Text) && unmarshal([]byte(text), to.Addr().Interface())
	case s.unmarshals:
		return false // it has refused
	case kind == reflect.String:
		to.SetString(text)
	case s.holdsBytes():
		to.SetBytes(append([]byte{}, text...))
	case kind == reflect.Array && s.Elem().Kind() == reflect.Uint8:
		return setByteArray(to, v, text)
	default:
		return setNumber(to, v, text)
	}
	return true
}

func setByteArray(to reflect.Value, v value, text string) bool {
	b := []byte(text)
	if v.is(event.UUID) {
		b, _ = hex.DecodeString(strings.ReplaceAll(text, "-", "")) // too short if it fails
	}
	return len(b) == to.Len() && copy(to.Bytes(), b) == len(b)
}

// setNumber is also for a bool.
func setNumber(to reflect.Value, v value, text string) bool {
	base := 10
	switch {
	case v.is(event.Bits):
		base, text = 2, strings.Trim(string(v.raw), `"`)
	case v.is(event.Bool):
		text = strconv.FormatInt(digitOf(text), 10)
	case v.is(event.Decimal) && strings.Contains(text, "."):
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	switch {
	case to.CanInt():
		n, err := strconv.ParseInt(text, base, to.Type().Bits())
		to.SetInt(n)
		return err == nil
	case to.CanUint():
		n, err := strconv.ParseUint(text, base, to.Type().Bits())
		to.SetUint(n)
		return err == nil
	case to.CanFloat() && base == 10:
		f, err := strconv.ParseFloat(text, to.Type().Bits())
		to.SetFloat(f)
		return err == nil
	case to.Kind() == reflect.Bool:
		b, err := strconv.ParseBool(text)
		to.SetBool(b)
		return err == nil
	}
	return false
}
