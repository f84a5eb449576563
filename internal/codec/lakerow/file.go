package lakerow

import "github.com/parquet-go/parquet-go"

// Schema returns the schema of a file with these fields, in their order. No two
// may have one name.
func Schema(fields []Field) *parquet.Schema {
	group := make(parquet.Group, len(fields))
	index := make(map[string]int, len(fields))
	for i, f := range fields {
		node := f.Type.node()
		if !f.Required {
			node = parquet.Optional(node)
		}
		if f.ID != 0 {
			node = parquet.FieldID(node, f.ID)
		}
		group[f.Name], index[f.Name] = node, i
	}
	ordered := orderedGroup{group, make([]parquet.Field, len(fields))}
	for _, f := range group.Fields() {
		ordered.fields[index[f.Name()]] = f
	}
	return parquet.NewSchema("table", ordered)
}

// An orderedGroup keeps its fields in a given order. A Group sorts them by name.
type orderedGroup struct {
	parquet.Group
	fields []parquet.Field
}

func (g orderedGroup) Fields() []parquet.Field { return g.fields }

func (t Type) node() parquet.Node {
	switch t.Kind {
	case Boolean:
		return parquet.Leaf(parquet.BooleanType)
	case Int:
		return parquet.Leaf(parquet.Int32Type)
	case Long:
		return parquet.Leaf(parquet.Int64Type)
	case Float:
		return parquet.Leaf(parquet.FloatType)
	case Double:
		return parquet.Leaf(parquet.DoubleType)
	case Decimal:
		return parquet.Decimal(t.Scale, t.Precision, decimalStorage(t.Precision))
	case Date:
		return parquet.Date()
	case Time:
		return parquet.TimeAdjusted(parquet.Microsecond, false)
	case Timestamp, TimestampTZ:
		return parquet.TimestampAdjusted(parquet.Microsecond, t.Kind == TimestampTZ)
	case UUID:
		return parquet.UUID()
	case Binary:
		return parquet.Leaf(parquet.ByteArrayType)
	default:
		// Not Parquet's own JSON type, which Iceberg's readers do not take for a string.
		return parquet.String()
	}
}
