package rowstruct

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/walrill/walrill/event"
)

// A field is one of a struct's, or of a struct that it embeds.
type field struct {
	name  string
	index []int
	shape *shape
	// db and json are the names in its tags. Without one, json is the field's own.
	db, json string
	tags     tags
	// unnamed says that json:"-" keeps all columns from it but that of its db tag.
	unnamed bool
	// optional says that db:"-" keeps all columns from it but that of its json tag.
	optional bool
}

// tags is what a field's tags say of its values.
type tags struct {
	db     bool // it is filled by a driver
	json   bool // it is filled by encoding/json, and has no db tag
	quoted bool // json's option "string"
}

// fieldsOf lists the fields of a struct, with those first that win a name.
func fieldsOf(t reflect.Type) []field {
	fields := collect(t, nil, nil)
	slices.SortStableFunc(fields, func(a, b field) int {
		untagged := func(f field) int {
			if f.tags.json || f.tags.db {
				return 0
			}
			return 1
		}
		return cmp.Or(cmp.Compare(len(a.index), len(b.index)), cmp.Compare(untagged(a), untagged(b)))
	})
	return fields
}

func collect(t reflect.Type, index []int, within []reflect.Type) (fields []field) {
	if slices.Contains(within, t) {
		return nil
	}
	for sf := range t.Fields() {
		db, _, _ := strings.Cut(sf.Tag.Get("db"), ",")
		json, options, _ := strings.Cut(sf.Tag.Get("json"), ",")
		f := field{name: sf.Name, index: slices.Concat(index, sf.Index), unnamed: sf.Tag.Get("json") == "-"}
		if f.unnamed {
			json = ""
		}
		if f.optional = db == "-"; f.optional {
			if db = ""; json == "" {
				continue
			}
		}
		inner := pointee(sf.Type)
		embeds := sf.Anonymous && inner.Kind() == reflect.Struct && (sf.IsExported() || inner == sf.Type)
		switch {
		case embeds && db == "" && json == "":
			if !f.unnamed {
				fields = append(fields, collect(inner, f.index, append(within, t))...)
			}
		case sf.IsExported() || embeds:
			f.shape, f.db, f.json = shapeOf(sf.Type, nil), db, cmp.Or(json, sf.Name)
			f.tags = tags{db: db != "", json: db == "" && json != "", quoted: slices.Contains(strings.Split(options, ","), "string")}
			fields = append(fields, f)
		}
	}
	return fields
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// A claim is how well a field's name fits a column's. Greater is better.
type claim int

const (
	noClaim claim = iota
	byWords       // CreatedAt for created_at
	byFoldedJSON
	byJSON
	byFoldedDB
	byDB
)

// claim goes by words only in a table. A document or a host's row is JSON already.
func (f *field) claim(column string, table bool) claim {
	switch {
	case f.db != "" && f.db == column:
		return byDB
	case f.db != "" && strings.EqualFold(f.db, column):
		return byFoldedDB
	case f.unnamed:
		return noClaim
	case f.json == column:
		return byJSON
	case strings.EqualFold(f.json, column):
		return byFoldedJSON
	case table && f.db == "" && !f.optional && !strings.HasPrefix(column, "_") && strings.EqualFold(joined(f.name), joined(column)):
		return byWords
	}
	return noClaim
}

func joined(name string) string { return strings.ReplaceAll(name, "_", "") }

// fieldFor returns the field that has the best claim to a column, and no better one to
// another column of s, which may be nil.
func fieldFor(fields []field, column string, s *event.Schema) (found *field) {
	table, best := s != nil && !s.Open, noClaim
	for i := range fields {
		f := &fields[i]
		c := f.claim(column, table)
		if c > best && !(table && slices.ContainsFunc(s.Columns, func(other event.Column) bool { return f.claim(other.Name, table) > c })) {
			found, best = f, c
		}
	}
	return found
}

// in returns the field within a struct, and makes what lies on the way.
func (f *field) in(v reflect.Value) reflect.Value {
	for _, i := range f.index {
		if v.Kind() == reflect.Pointer {
			if v.IsNil() {
				v.Set(reflect.New(v.Type().Elem()))
			}
			v = v.Elem()
		}
		v = v.Field(i)
	}
	return v
}
