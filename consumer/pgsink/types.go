package pgsink

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
)

// builtIn matches the types that every server has, as format_type writes them.
// It is all that stands between an event's text and the DDL.
var builtIn = regexp.MustCompile(`^(` +
	`boolean|smallint|integer|bigint|real|double precision|money|oid|text|name|"char"|bpchar|bytea|uuid|date|` +
	`jsonb?|jsonpath|xml|inet|cidr|macaddr8?|point|line|lseg|box|path|polygon|circle|tsvector|tsquery|` +
	`pg_lsn|pg_snapshot|txid_snapshot|xid8?|cid|tid|(int4|int8|num|ts|tstz|date)(multi)?range|` +
	`numeric(\(\d+,-?\d+\))?|(character|bit)( varying)?\(\d+\)|(character|bit) varying|"bit"|` +
	`time(stamp)?(\(\d\))? with(out)? time zone|` +
	`interval( (year|month|day|hour|minute|second)( to (month|hour|minute|second))?)?(\(\d\))?` +
	`)(\[\])?$`)

var inferredTypes = sqlsink.InferredTypes{Bool: "boolean", Int: "bigint", Number: "numeric", Text: "text", Any: "jsonb", MaxColumns: 1600}

func (*settings) MapTypes(sh *sqlsink.Shape) error {
	for i, f := range sh.Fields {
		if f.Source != nil {
			sh.Fields[i].Type = sqlType(sh.System, f.Source)
		}
	}
	return nil
}

// sqlType returns the type for a source's column, as format_type writes it.
func sqlType(system string, c *event.Column) string {
	if system == "postgres" && builtIn.MatchString(c.Native) {
		return c.Native
	}
	switch c.Type {
	case event.Bool:
		return "boolean"
	case event.Int:
		return intType(c)
	case event.Decimal:
		if c.Precision > 0 && c.Precision <= 1000 && c.Scale >= 0 && c.Scale <= c.Precision {
			return fmt.Sprintf("numeric(%d,%d)", c.Precision, c.Scale)
		}
		return "numeric"
	case event.Float:
		if c.Precision == 32 {
			return "real"
		}
		return "double precision"
	case event.Bytes:
		return "bytea"
	case event.Bits:
		return "bit varying"
	case event.Date:
		return "date"
	case event.Time:
		if system == "mysql" {
			return "interval" // its TIME runs from -838 to 838 hours
		}
		return "time without time zone"
	case event.TimeTZ:
		return "time with time zone"
	case event.Timestamp:
		return "timestamp without time zone"
	case event.TimestampTZ:
		return "timestamp with time zone"
	case event.Interval:
		return "interval"
	case event.UUID:
		return "uuid"
	case event.JSON, event.Struct:
		return "jsonb"
	case event.Array:
		// Elsewhere an array of arrays may be ragged, which ours may not.
		if c.Elem == nil || c.Elem.Type == event.Array || c.Elem.Type == event.Struct {
			return "jsonb"
		}
		return strings.TrimSuffix(sqlType(system, c.Elem), "[]") + "[]"
	}
	return "text"
}

func intType(c *event.Column) string {
	switch bits := c.SignedBits(); {
	case bits <= 16:
		return "smallint"
	case bits <= 32:
		return "integer"
	case bits <= 64:
		return "bigint"
	case bits == 65:
		return "numeric(20,0)"
	}
	return "numeric"
}

// A capacity places a type among those that differ only in how much they hold.
type capacity struct {
	family string
	size   int // whole digits, or length: what does not fit is refused
	detail int // fractional digits, or a float's bits: what does not fit is rounded
}

const unlimited = math.MaxInt

var modifiers = regexp.MustCompile(`\((\d+)(?:,(-?\d+))?\)`)

func capacityOf(sql string) capacity {
	if elem, ok := strings.CutSuffix(sql, "[]"); ok {
		c := capacityOf(elem)
		c.family += "[]"
		return c
	}
	limit, scale := unlimited, unlimited
	if m := modifiers.FindStringSubmatch(sql); m != nil {
		limit, _ = strconv.Atoi(m[1])
		scale, _ = strconv.Atoi(m[2])
	}
	// Sizes of numbers are in half digits: an integer holds every number of 9
	// digits and some of 10.
	switch base := modifiers.ReplaceAllString(sql, ""); {
	case base == "smallint":
		return capacity{"number", 9, 0}
	case base == "integer":
		return capacity{"number", 19, 0}
	case base == "bigint":
		return capacity{"number", 37, 0}
	case base == "numeric" && limit == unlimited:
		return capacity{"number", unlimited, unlimited}
	case base == "numeric":
		return capacity{"number", 2 * (limit - scale), scale}
	case base == "real":
		return capacity{"float", 0, 32}
	case base == "double precision":
		return capacity{"float", 0, 64}
	case base == "text" || base == "character varying":
		return capacity{"text", limit, 0}
	case base == "character" || base == "bit varying":
		return capacity{base, limit, 0}
	case strings.HasPrefix(base, "time") || strings.HasPrefix(base, "interval"):
		return capacity{base, 0, min(limit, 6)}
	}
	return capacity{family: sql}
}

func (*settings) Holds(a, b string) bool { return holds(a, b) }

// holds reports whether every value of type b is one of type a.
func holds(a, b string) bool {
	x, y := capacityOf(a), capacityOf(b)
	return x.family == y.family && x.size >= y.size && x.detail >= y.detail
}

func (*settings) KeepsValues(from, to string) bool {
	x, y := capacityOf(from), capacityOf(to)
	return x.family == y.family && x.detail <= y.detail
}

// isPlainEqual reports whether a type has an equality that no modifier affects.
func isPlainEqual(base string) bool {
	switch base {
	case "smallint", "integer", "bigint", "text", "character varying", "uuid", "date":
		return true
	}
	return false
}
