package wrap

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/columns"
	"github.com/walrill/walrill/internal/jsonx"
	"github.com/walrill/walrill/internal/pattern"
)

// DropColumns takes out the columns that the patterns select: TABLE.COLUMN, or COLUMN
// for every table, with * for any text and without regard to case. They stay in
// the log: sources.ExcludeColumns keeps them off the disk.
//
// Selecting a key's column is a fatal error. So are a row of a selected table
// that is no JSON object, and a TABLE.COLUMN that misspells a column of TABLE.
func DropColumns(c consumer.Consumer, patterns ...string) consumer.Consumer {
	return editColumns(c, "drop columns", patterns, columns.Rule{})
}

// MaskColumns is like [DropColumns], but keeps the columns and makes them text: "***" for
// every value except NULL.
func MaskColumns(c consumer.Consumer, patterns ...string) consumer.Consumer {
	return editColumns(c, "mask columns", patterns, columns.Rule{
		Replace: func(dst, _ []byte) []byte { return append(dst, `"***"`...) },
	})
}

// HashColumns is like [MaskColumns], but puts the value's HMAC-SHA256 under key, in hex. It
// hashes a string's text and any other value's JSON. Equal values stay equal,
// so it may be used on a key. The key must be at least 16 bytes, and secret:
// whoever has it can try guesses.
func HashColumns(c consumer.Consumer, key []byte, patterns ...string) (consumer.Consumer, error) {
	if len(key) < 16 {
		return nil, errors.New("hash columns: the key must have at least 16 bytes; make one with: openssl rand -hex 32")
	}
	mac := hmac.New(sha256.New, key)
	var sum [sha256.Size]byte
	return editColumns(c, "hash columns", patterns, columns.Rule{Distinct: true, Replace: func(dst, value []byte) []byte {
		if text, err := jsonx.Unquote(nil, value); err == nil {
			value = text
		}
		mac.Reset()
		mac.Write(value)
		return append(hex.AppendEncode(append(dst, '"'), mac.Sum(sum[:0])), '"')
	}}), nil
}

func editColumns(c consumer.Consumer, name string, patterns []string, rule columns.Rule) consumer.Consumer {
	rule.Patterns = slices.Clone(patterns)
	rule.Selector = pattern.Columns(rule.Patterns)
	e := columns.NewEditor(rule)
	return &editor{next: c, name: name, reset: e.Reset, edit: func(ev *event.Event) error { return e.Edit(&ev.Change) }}
}
