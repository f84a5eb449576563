package columns

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/pattern"
)

// Known is the patterns that have been seen to match, in a catalog or in the
// log. Its zero value is empty, and it is safe for concurrent use.
type Known struct {
	mu sync.Mutex
	// An entry that ends in a dot is the qualified table that a pattern named.
	entries map[string]bool
}

// Add takes patterns, or what List returned.
func (k *Known) Add(entries ...string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.entries == nil {
		k.entries = map[string]bool{}
	}
	for _, entry := range entries {
		k.entries[strings.ToLower(entry)] = true
	}
}

// Has reports whether a pattern is known to match, or has a * and need not.
func (k *Known) Has(p string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return pattern.Wild(p) || k.entries[strings.ToLower(p)]
}

// Unknown returns the patterns that k does not have.
func (k *Known) Unknown(patterns []string) []string {
	return slices.DeleteFunc(slices.Clone(patterns), k.Has)
}

// Len returns the length of List, which only grows.
func (k *Known) Len() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.entries)
}

// List returns all that is known, to be stored.
func (k *Known) List() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Sorted(maps.Keys(k.entries))
}

// Learn adds the patterns that select something in a table.
func (k *Known) Learn(patterns []string, table string, s *event.Schema) {
	for _, p := range patterns {
		if pattern.Wild(p) || !(pattern.Columns{p}).In(table, s).Reach(s) {
			continue
		}
		if k.Add(p); strings.Contains(table, ".") && strings.HasPrefix(strings.ToLower(p), strings.ToLower(table)+".") {
			k.Add(table + ".")
		}
	}
}

// qualifies reports whether p starts with a known SCHEMA.TABLE. It is then no
// path into a table that is called like that schema.
func (k *Known) qualifies(p string) bool {
	parts := strings.SplitAfterN(p, ".", 3)
	return len(parts) == 3 && k.Has(parts[0]+parts[1])
}

type knownKey struct{}

// WithKnown hands k to the editors that a call under ctx reaches.
func WithKnown(ctx context.Context, k *Known) context.Context {
	return context.WithValue(ctx, knownKey{}, k)
}

// KnownFrom returns what WithKnown was given, or else otherwise.
func KnownFrom(ctx context.Context, otherwise *Known) *Known {
	if k, ok := ctx.Value(knownKey{}).(*Known); ok {
		return k
	}
	return otherwise
}
