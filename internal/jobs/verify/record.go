package verify

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
)

// A record is a row's canonical key, a zero byte, and a digest of the canonical
// row. JSON has no zero byte, so records sort by key first.
const (
	digestSize = 16
	// labelSize is how much of a row stands in for the key that it lacks.
	labelSize = 160
)

func keyOf(record []byte) []byte { return record[:len(record)-digestSize-1] }

// A side turns the rows of one of the two tables into records. The source's
// schema says what is compared, and as what.
type side struct {
	columns []column
	index   map[string]int // by this side's name
	key     []int
	// open says that the source's rows are documents, all of whose fields count.
	open bool
	// nulls says that a field that is null differs from one that is absent.
	nulls bool
	// jsonNulls says that both sides can tell JSON's null from NULL.
	jsonNulls bool
	// oneSystem says that both sides would write a value alike.
	oneSystem bool
	exclusion *exclusion // of a target, if there is any

	values  [][]byte
	members []member
	row     []byte
	out     []byte
}

type column struct {
	name   string // on this side
	prefix []byte // "name": as the source has it
	rule   rule
}

func newSides(from, to *event.Schema) (source, target *side) {
	from = cmp.Or(from, &event.Schema{Open: true})
	to = cmp.Or(to, &event.Schema{Open: true})
	build := func(isTarget bool) *side {
		s := &side{
			index: map[string]int{}, open: from.Open, nulls: from.Open && to.Open,
			jsonNulls: !from.Open && !to.Open, oneSystem: from.System == to.System,
		}
		for i := range from.Columns {
			c, other := &from.Columns[i], counterpart(to, from.Columns[i].Name)
			col := column{name: c.Name, prefix: append(jsonx.AppendString(nil, c.Name), ':'), rule: ruleFor(c, other, s.oneSystem)}
			if isTarget && other != nil {
				col.name = other.Name
				col.rule.inText = !to.Open && other.Type == event.Text && col.rule.structured()
			}
			if from.Open {
				col.rule = rule{kind: event.JSON, inText: col.rule.inText} // its types are a sample's
			}
			s.index[col.name] = i
			s.columns = append(s.columns, col)
		}
		for _, name := range from.Key {
			if i := slices.IndexFunc(from.Columns, func(c event.Column) bool { return c.Name == name }); i >= 0 {
				s.key = append(s.key, i)
			}
		}
		s.values = make([][]byte, len(s.columns))
		return s
	}
	return build(false), build(true)
}

func counterpart(s *event.Schema, name string) *event.Column {
	if c := s.Column(name); c != nil || !slices.Contains([]string{"vertica", "mysql", "sqlite"}, s.System) {
		return c
	}
	// Their columns' names have no case.
	if i := slices.IndexFunc(s.Columns, func(c event.Column) bool { return strings.EqualFold(c.Name, name) }); i >= 0 {
		return &s.Columns[i]
	}
	return nil
}

// missingColumns lists the columns that the target's table lacks. Documents lack none.
func missingColumns(from, to *event.Schema) (names []string) {
	if from == nil || to == nil || from.Open || to.Open {
		return nil
	}
	for _, c := range from.Columns {
		if counterpart(to, c.Name) == nil {
			names = append(names, c.Name)
		}
	}
	return names
}

// record returns bytes that are valid until the next call.
func (s *side) record(c *event.Change) (_ []byte, err error) {
	if s.exclusion != nil {
		if c, err = s.exclusion.apply(s, c); err != nil {
			return nil, err
		}
	}
	clear(s.values)
	s.members = s.members[:0]
	err = jsonx.Fields(c.After, func(name, value []byte) error {
		i, known := s.index[string(name)]
		if known {
			s.values[i] = value
		}
		// A revision belongs to the database that holds the document.
		if s.open && string(name) != "_rev" && (s.nulls || !jsonx.IsNull(value)) {
			if known && s.columns[i].rule.inText {
				value = embedded(value)
			}
			s.members = append(s.members, member{name, value})
		}
		return nil
	})
	if err == nil && s.open {
		s.row, err = appendMembers(s.row[:0], s.members)
	} else if err == nil {
		s.row, err = s.appendColumns(s.row[:0], c, nil)
	}
	if err == nil && len(s.key) > 0 {
		s.out, err = s.appendColumns(s.out[:0], c, s.key)
	} else if s.out = append(s.out[:0], s.row[:min(len(s.row), labelSize)]...); len(s.row) > labelSize {
		s.out = append(s.out, "..."...)
	}
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(s.row)
	s.out = append(append(s.out, 0), digest[:digestSize]...)
	return s.out, nil
}

var columnSeed = maphash.MakeSeed()

// hashColumns returns a hash, never 0, of each column of the row that record was last given.
func (s *side) hashColumns(c *event.Change) []uint64 {
	hashes := make([]uint64, len(s.columns))
	for i := range hashes {
		s.row, _ = s.appendColumns(s.row[:0], c, []int{i}) // record has reported any error
		hashes[i] = maphash.Bytes(columnSeed, s.row) | 1
	}
	return hashes
}

// appendColumns appends an object of the given columns, or of all, less the NULLs.
func (s *side) appendColumns(dst []byte, c *event.Change, only []int) (_ []byte, err error) {
	n := len(s.columns)
	if only != nil {
		n = len(only)
	}
	dst = append(dst, '{')
	for i := range n {
		if only != nil {
			i = only[i]
		}
		col, value := &s.columns[i], s.values[i]
		verbatim := verbatimOf(c, col.name)
		if value == nil || jsonx.IsNull(value) && (verbatim == nil || !s.jsonNulls) {
			continue
		}
		if dst, err = col.rule.append(append(dst, col.prefix...), value); err != nil {
			return dst, fmt.Errorf("column %q: %w", col.name, err)
		}
		// JSON is compared by content, which its own form pins down.
		if verbatim != nil && col.rule.kind != event.JSON && (s.oneSystem || col.rule.kind == event.Text && s.jsonNulls) {
			dst = hex.AppendEncode(append(dst, " 0x"...), verbatim)
		}
		dst = append(dst, ',')
	}
	return append(bytes.TrimSuffix(dst, []byte(",")), '}'), nil
}

func verbatimOf(c *event.Change, column string) []byte {
	for _, v := range c.Verbatim {
		if v.Image == event.ImageAfter && v.Column == column {
			return v.Text
		}
	}
	return nil
}
