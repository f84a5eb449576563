package live

import (
	"hash/maphash"
	"iter"
	"math/bits"
	"slices"
)

// Rows is a table at one moment. It never changes, so its lookups agree with each other,
// and it may be kept. The zero value has no rows.
//
// Rows are shared: do not change what one points to.
type Rows[K comparable, V any] struct {
	root   *node[K, V]
	len    int
	seed   maphash.Seed
	normal func(K) K
}

// A node branches on five bits of a key's hash. It has a slot for each bit in used.
type node[K comparable, V any] struct {
	used    uint32
	edition uint64 // of the draft that made it, and that alone may change it
	slots   []slot[K, V]
}

// A slot has one of its fields.
type slot[K comparable, V any] struct {
	node *node[K, V]
	leaf *leaf[K, V]
}

// A leaf never changes.
type leaf[K comparable, V any] struct {
	key  K
	row  V
	next *leaf[K, V] // with the same hash
}

const branchBits = 5

// find returns the bit and the index of the slot for a hash, at the depth that shift gives.
func (n *node[K, V]) find(hash uint64, shift int) (bit uint32, i int) {
	bit = 1 << (hash >> shift % (1 << branchBits))
	return bit, bits.OnesCount32(n.used & (bit - 1))
}

// Len returns the number of rows.
func (r Rows[K, V]) Len() int { return r.len }

// Get returns the row with a key.
func (r Rows[K, V]) Get(key K) (row V, found bool) {
	if r.root != nil {
		key = r.normal(key)
		if l := r.root.get(maphash.Comparable(r.seed, key), key); l != nil {
			return l.row, true
		}
	}
	return row, false
}

func (n *node[K, V]) get(hash uint64, key K) *leaf[K, V] {
	for shift := 0; n != nil; shift += branchBits {
		bit, i := n.find(hash, shift)
		if n.used&bit == 0 {
			break
		}
		for l := n.slots[i].leaf; l != nil; l = l.next {
			if l.key == key {
				return l
			}
		}
		n = n.slots[i].node
	}
	return nil
}

// All yields the rows with their keys, in no order.
func (r Rows[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		if r.root != nil {
			r.root.walk(yield)
		}
	}
}

func (n *node[K, V]) walk(yield func(K, V) bool) bool {
	for _, s := range n.slots {
		if s.node != nil && !s.node.walk(yield) {
			return false
		}
		for l := s.leaf; l != nil; l = l.next {
			if !yield(l.key, l.row) {
				return false
			}
		}
	}
	return true
}

// A draft is the next Rows. It copies a node of earlier ones the first time that it changes it.
type draft[K comparable, V any] struct {
	Rows[K, V]
	edition uint64
	hash    func(K) uint64
}

func newDraft[K comparable, V any]() *draft[K, V] {
	seed := maphash.MakeSeed()
	return &draft[K, V]{
		Rows: Rows[K, V]{root: new(node[K, V]), seed: seed, normal: normalizer[K]()},
		hash: func(key K) uint64 { return maphash.Comparable(seed, key) },
	}
}

// publish returns the rows as they are now.
func (d *draft[K, V]) publish() Rows[K, V] {
	d.edition++
	return d.Rows
}

func (d *draft[K, V]) clear() { d.root, d.len = new(node[K, V]), 0 }

// put takes l over.
func (d *draft[K, V]) put(l *leaf[K, V]) { d.root = d.set(d.root, 0, d.hash(l.key), l.key, l) }

func (d *draft[K, V]) remove(key K) { d.root = d.set(d.root, 0, d.hash(key), key, nil) }

// set returns n with l, which may be nil, in the place of key's leaf.
func (d *draft[K, V]) set(n *node[K, V], shift int, hash uint64, key K, l *leaf[K, V]) *node[K, V] {
	if n.edition != d.edition {
		n = &node[K, V]{n.used, d.edition, slices.Clone(n.slots)}
	}
	bit, i := n.find(hash, shift)
	if n.used&bit == 0 {
		n.used, n.slots = n.used|bit, slices.Insert(n.slots, i, slot[K, V]{})
	}
	s := &n.slots[i]
	if s.leaf != nil && l != nil && s.leaf.key != key {
		if other := d.hash(s.leaf.key); other != hash { // it moves down, to where the two part
			below := &node[K, V]{edition: d.edition, slots: []slot[K, V]{*s}}
			below.used, _ = below.find(other, shift+branchBits)
			*s = slot[K, V]{node: below}
		}
	}
	if s.node != nil {
		if s.node = d.set(s.node, shift+branchBits, hash, key, l); len(s.node.slots) == 1 && s.node.slots[0].leaf != nil {
			*s = s.node.slots[0]
		}
		return n
	}
	if s.leaf = d.without(s.leaf, key); l != nil {
		l.next, s.leaf = s.leaf, l
		d.len++
	} else if s.leaf == nil {
		n.used, n.slots = n.used&^bit, slices.Delete(n.slots, i, i+1)
	}
	return n
}

func (d *draft[K, V]) without(l *leaf[K, V], key K) *leaf[K, V] {
	switch {
	case l == nil:
		return nil
	case l.key == key:
		d.len--
		return l.next
	}
	if rest := d.without(l.next, key); rest != l.next {
		return &leaf[K, V]{l.key, l.row, rest}
	}
	return l
}
