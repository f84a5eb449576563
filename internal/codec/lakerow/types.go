package lakerow

import (
	"fmt"

	"github.com/walrill/walrill/event"
)

// Kind is a type that both Parquet and Iceberg have.
type Kind uint8

// The kinds. Times and timestamps are in microseconds.
const (
	String Kind = iota
	Boolean
	Int
	Long
	Float
	Double
	Decimal
	Date
	Time
	Timestamp
	TimestampTZ
	UUID
	Binary
	JSON // a String that holds JSON
)

// maxDigits is the most that a Decimal has.
const maxDigits = 38

// A Type is a Kind, with a Decimal's digits.
type Type struct {
	Kind             Kind
	Precision, Scale int
}

// String returns the type as Iceberg spells it.
func (t Type) String() string {
	if t.Kind == Decimal {
		return fmt.Sprintf("decimal(%d, %d)", t.Precision, t.Scale)
	}
	return [...]string{
		String: "string", Boolean: "boolean", Int: "int", Long: "long", Float: "float", Double: "double",
		Date: "date", Time: "time", Timestamp: "timestamp", TimestampTZ: "timestamptz",
		UUID: "uuid", Binary: "binary", JSON: "string",
	}[t.Kind]
}

// TypeOf returns the type for a column's values.
func TypeOf(c *event.Column) Type {
	switch c.Type {
	case event.Bool:
		return Type{Kind: Boolean}
	case event.Int:
		return integerType(c)
	case event.Decimal:
		return decimalType(c)
	case event.Float:
		if c.Precision == 32 {
			return Type{Kind: Float}
		}
		return Type{Kind: Double}
	case event.Bytes:
		return Type{Kind: Binary}
	case event.Date:
		return Type{Kind: Date}
	case event.Time:
		return Type{Kind: Time}
	case event.Timestamp:
		return Type{Kind: Timestamp}
	case event.TimestampTZ:
		return Type{Kind: TimestampTZ}
	case event.UUID:
		return Type{Kind: UUID}
	case event.JSON, event.Array, event.Struct:
		return Type{Kind: JSON}
	default:
		return Type{Kind: String}
	}
}

func integerType(c *event.Column) Type {
	switch bits := c.SignedBits(); {
	case bits <= 32:
		return Type{Kind: Int}
	case bits <= 64:
		return Type{Kind: Long}
	default:
		return Type{Kind: Decimal, Precision: 20}
	}
}

// decimalType allows for PostgreSQL's scales, which may be negative or above the precision.
func decimalType(c *event.Column) Type {
	scale := max(c.Scale, 0)
	precision := max(c.Precision-c.Scale, 0) + scale
	if c.Precision == 0 || precision > maxDigits {
		return Type{Kind: String}
	}
	return Type{Kind: Decimal, Precision: precision, Scale: scale}
}

// Unfit names the field, of kind JSON, that holds what the others cannot.
const Unfit = "_unfit"

// A Field is a column of a file.
type Field struct {
	ID       int // Iceberg's field id, or 0 for none
	Name     string
	Type     Type // may be wider than that of Column
	Required bool // never NULL, which no Column can promise: a value may be unfit

	// Column is what the field holds. It is nil for a destination's own field.
	Column *event.Column
	// Label is the key of its values in [Unfit]. The default is Name.
	Label string
}
