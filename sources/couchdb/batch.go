package couchdb

import (
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/couch"
	"github.com/walrill/walrill/internal/jsonx"
)

// A batch turns documents into changes.
type batch struct {
	schema  *event.Schema
	withRev bool

	changes []event.Change
	size    int    // of their keys and documents
	arena   []byte // where the latest of those are
}

// put adds a document's winning revision.
func (b *batch) put(op event.Op, id string, doc *couch.Doc) {
	b.reserve(2*len(id) + len(doc.Rev) + len(doc.Fields))
	key := b.key(id)
	start := len(b.arena)
	b.arena = append(b.arena, key[:len(key)-1]...)
	if b.withRev {
		b.arena = jsonx.AppendString(append(b.arena, `,"_rev":`...), doc.Rev)
	}
	b.arena = append(append(b.arena, doc.Fields...), '}')
	b.add(op, key, b.since(start))
}

func (b *batch) delete(id string) {
	b.reserve(len(id))
	b.add(event.Delete, b.key(id), nil)
}

func (b *batch) key(id string) []byte {
	start := len(b.arena)
	b.arena = append(jsonx.AppendString(append(b.arena, `{"_id":`...), id), '}')
	return b.since(start)
}

func (b *batch) since(start int) []byte { return b.arena[start:len(b.arena):len(b.arena)] }

// reserve starts a larger arena if about n bytes do not fit. Unlike append it
// copies nothing: the earlier changes keep the arena that they are in.
func (b *batch) reserve(n int) {
	const punctuation = 32
	if n += punctuation; cap(b.arena)-len(b.arena) < n {
		b.arena = make([]byte, 0, max(n, min(2*cap(b.arena), flushBytes+flushBytes/4)))
	}
}

func (b *batch) add(op event.Op, key, after []byte) {
	b.changes = append(b.changes, event.Change{Op: op, Table: b.schema.Name, Schema: b.schema, Key: key, After: after})
	b.size += len(key) + len(after)
}

func (b *batch) reset() {
	clear(b.changes)
	b.changes, b.arena, b.size = b.changes[:0], b.arena[:0], 0
}
