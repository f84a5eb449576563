package wrap

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/columns"
	"github.com/walrill/walrill/internal/codec/jsonx"
	"github.com/walrill/walrill/internal/codec/wrapping"
)

// DropColumns takes out the columns that the patterns select: TABLE.COLUMN, COLUMN
// for every table, or TABLE.COLUMN.FIELD and so on within a JSON value. A * stands
// for any text, letter case is ignored, and former names count. They stay in the
// log: sources.ExcludeColumns keeps them off the disk.
//
// Selecting a key's column is a fatal error. So is a row of a selected table that
// is no JSON object, and so is a pattern without * whose table lacks the column,
// that has matched nothing and looks like a slip for the table at hand, or that
// names no table of the engine's while the row at hand has such a column.
func DropColumns(c consumer.Consumer, patterns ...string) consumer.Consumer {
	return editColumns(c, wrapping.Step{Kind: wrapping.Drop}, patterns, columns.Rule{})
}

// MaskColumns is like [DropColumns], but keeps the columns and makes them text: "***" for
// every value except NULL.
func MaskColumns(c consumer.Consumer, patterns ...string) consumer.Consumer {
	return editColumns(c, wrapping.Step{Kind: wrapping.Mask}, patterns, columns.Rule{Replace: columns.Mask})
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
	// It tells no more of the key than any hashed value does.
	mac.Write([]byte("\xffwalrill key fingerprint"))
	step := wrapping.Step{Kind: wrapping.Hash, Key: hex.EncodeToString(mac.Sum(nil)[:8])}
	var sum [sha256.Size]byte
	return editColumns(c, step, patterns, columns.Rule{Distinct: true, Replace: func(dst, value []byte) []byte {
		if text, err := jsonx.Unquote(nil, value); err == nil {
			value = text
		}
		mac.Reset()
		mac.Write(value)
		return append(hex.AppendEncode(append(dst, '"'), mac.Sum(sum[:0])), '"')
	}}), nil
}

func editColumns(c consumer.Consumer, step wrapping.Step, patterns []string, rule columns.Rule) consumer.Consumer {
	step.Columns = slices.Clone(patterns)
	rule.Patterns, rule.Known = step.Columns, new(columns.Known)
	e, strays := columns.NewEditor(rule), columns.NewStrays(rule.Patterns, rule.Known)
	return &editor{
		next: c, step: step, reset: func([]event.Event) { e.Reset() },
		resume: func(ctx context.Context) {
			known := columns.KnownFrom(ctx, rule.Known)
			e.Trust(known)
			strays.Trust(known)
		},
		edit: func(ctx context.Context, ev *event.Event) error {
			if ev.Op == event.DDL && e.HidesAnew(&ev.Change) {
				if err := refill(ctx, ev); err != nil {
					return err
				}
			}
			whole := ev.Change
			if err := e.Edit(&ev.Change); err != nil {
				return err
			}
			err := strays.Check(ctx, &whole)
			if err != nil && !errors.Is(err, columns.ErrUnmatched) {
				return unsure{err}
			}
			return err
		},
	}
}
