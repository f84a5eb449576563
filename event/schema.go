package event

import (
	"fmt"
	"slices"
	"strings"
)

// A Schema describes the rows of one table at one time. It must not change
// once a Change has carried it: make a new one, or [Schema.Clone] it.
type Schema struct {
	System    string // "postgres", "mysql", "couchdb", "vertica"; empty for a host's
	Database  string
	Namespace string // the SQL schema, where the database has them
	Name      string // the table's name, unqualified
	// ID is opaque text that tells the table from every other of its source, whatever
	// it is renamed to. It is empty if the source knows tables only by name.
	ID string
	// Formerly lists the other names, as events carry them, under which the
	// table's rows have or may have been known: before a rename, or as a
	// partition of another table. What was hidden under one stays hidden.
	Formerly []string
	// Kin lists those of Formerly that the table never had itself: they are of a
	// table that it inherits from, or was made like.
	Kin []string
	// Upstream identifies, in opaque text, the places that the rows have come through,
	// where the source can tell. A destination that is one of them would close a ring.
	Upstream []string

	Columns []Column
	Key     []string // the key's columns, in order; none if the table has no key
	// Unique names NOT NULL columns that tell apart the rows of a table with no Key,
	// if it has such. No change's Key holds them.
	Unique []string

	// Open says that rows are documents, which may hold fields that Columns
	// does not list, or values of another type.
	Open bool
	// Sparse says that a column absent from After keeps its value at a
	// target. Otherwise it is NULL there, unless listed as unchanged.
	Sparse bool
}

// A Column is one column of a table, or one field of a struct.
type Column struct {
	Name   string
	Type   Type
	Native string // the database's own name for the type, as in its DDL
	// ID tells a table's column from every other that the table has or had, whatever
	// it is renamed to. It is 0 if the table has no ID.
	ID int
	// Formerly lists the names that a table's column has or may have had before.
	Formerly []string

	// Precision is a Decimal's digits, an Int's or Float's bits, a time's
	// fractional digits, or the declared length of Text, Bytes or Bits. It is
	// 0 where the type sets no limit; for a time, 0 means whole seconds.
	Precision int
	Scale     int // a Decimal's digits after the point
	Unsigned  bool
	Nullable  bool

	// Default is a NOT NULL column's default, in the database's SQL. Declared is its
	// type where the catalog says more than Native: a domain's name, a display width.
	// Both may be those of a later time than the rows, and neither shapes a value.
	Default, Declared string

	Labels []string // an Enum's values, or the members of a MySQL SET
	Elem   *Column  // an Array's element
	Fields []Column // a Struct's fields
}

// SignedBits returns the width of the narrowest signed integer that holds every
// value of an Int column: 65 for an unsigned one of 64 bits.
func (c *Column) SignedBits() int {
	bits := c.Precision
	if bits <= 0 {
		bits = 64
	}
	if c.Unsigned {
		bits++
	}
	return bits
}

// Type is the kind of a column's values. It fixes their form in JSON, where
// NULL is always null. A date or time that ISO 8601 cannot say, such as
// infinity or a zero date, is a string in the server's own words.
type Type uint8

// The column types.
const (
	Text        Type = iota // a string; also any type that has no other place
	Bool                    // true or false
	Int                     // a number with every digit
	Decimal                 // the same, or "NaN", "Infinity", "-Infinity"
	Float                   // the shortest number that reads back, or those strings
	Bytes                   // base64
	Bits                    // a string of 0 and 1, most significant first
	Date                    // "2006-01-02"
	Time                    // "15:04:05.999999"
	TimeTZ                  // "15:04:05.999999+07:00"
	Timestamp               // "2006-01-02T15:04:05.999999", in no zone
	TimestampTZ             // "2006-01-02T15:04:05.999999Z", in UTC
	Interval                // "P1Y2M3DT4H5M6.7S", each part with its own sign
	UUID                    // a string
	Enum                    // a string
	JSON                    // nested JSON, compact
	Array                   // a JSON array, nested once per dimension
	Struct                  // a JSON object
)

// String returns the type's name in lower case.
func (t Type) String() string {
	if t > Struct {
		return fmt.Sprintf("Type(%d)", uint8(t))
	}
	return [...]string{
		"text", "bool", "int", "decimal", "float", "bytes", "bits", "date", "time", "timetz",
		"timestamp", "timestamptz", "interval", "uuid", "enum", "json", "array", "struct",
	}[t]
}

// Column returns the column of that name, or nil.
func (s *Schema) Column(name string) *Column {
	if s == nil {
		return nil
	}
	return findColumn(s.Columns, name)
}

func findColumn(columns []Column, name string) *Column {
	for i := range columns {
		if columns[i].Name == name {
			return &columns[i]
		}
	}
	return nil
}

// OwnFormerly returns Formerly without Kin. s may be nil.
func (s *Schema) OwnFormerly() []string {
	switch {
	case s == nil:
		return nil
	case len(s.Kin) == 0:
		return s.Formerly
	}
	return slices.DeleteFunc(slices.Clone(s.Formerly), func(name string) bool { return slices.Contains(s.Kin, name) })
}

// Renamed returns a clone of the schema of table, for a table that events call to.
func (s *Schema) Renamed(table, to string) *Schema {
	s = s.Clone()
	qualifier, name, qualified := strings.Cut(to, ".")
	switch {
	case !qualified:
		s.Namespace, s.Name = "", to
	case s.Namespace == "" && table == s.Database+"."+s.Name: // MySQL has no schemas
		s.Database, s.Name = qualifier, name
	default:
		s.Namespace, s.Name = qualifier, name
	}
	return s
}

// Clone returns a copy whose fields, Columns and Key may be changed.
func (s *Schema) Clone() *Schema {
	c := *s
	c.Columns, c.Key = slices.Clone(s.Columns), slices.Clone(s.Key)
	return &c
}
