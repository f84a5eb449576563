package icebergsink

import (
	"cmp"
	"context"
	"slices"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/lake/internal/icetable"
	"github.com/walrill/walrill/lake/internal/keyindex"
)

// spill carries the buffer out: it deletes the rows that it replaces, and writes its own.
func (t *table) spill(ctx context.Context) error {
	if err := t.begin(ctx); err != nil || len(t.buffer.ops) == 0 {
		return err
	}
	defer t.buffer.reset()
	if len(t.currentLayout().Key) == 0 {
		return t.spillKeyless(ctx, t.buffer)
	}
	return t.spillKeyed(ctx, t.buffer)
}

func compareOps(a, b op) int {
	if a.key != b.key {
		return a.key.Compare(b.key)
	}
	return cmp.Compare(a.serial, b.serial)
}

// inLongRuns reports whether ops are stretches of rising keys, as a snapshot's readers give them.
func inLongRuns(ops []op) bool {
	const longRun = 256
	falls := 0
	for i := 1; i < len(ops) && falls <= len(ops)/longRun; i++ {
		if ops[i].key.Compare(ops[i-1].key) < 0 {
			falls++
		}
	}
	return falls <= len(ops)/longRun
}

// sortOps returns the distinct keys, and where the ops of each end.
func sortOps(ops []op) (keys []keyindex.Key, ends []int32) {
	if inLongRuns(ops) {
		slices.SortStableFunc(ops, compareOps) // it merges, and so moves whole stretches
	} else {
		slices.SortFunc(ops, compareOps)
	}
	keys, ends = make([]keyindex.Key, 0, len(ops)), make([]int32, 0, len(ops))
	for i := range ops {
		if i+1 == len(ops) || ops[i+1].key != ops[i].key {
			keys, ends = append(keys, ops[i].key), append(ends, int32(i+1))
		}
	}
	return keys, ends
}

// A patch is a key's last op, if that keeps values of a row which is in a file.
type patch struct {
	op *op
	stored
}

// stored says where a row is.
type stored struct {
	file *icetable.DataFile
	row  int64
}

func (t *table) spillKeyed(ctx context.Context, b buffer) error {
	keys, ends := sortOps(b.ops)
	var patches []patch
	bases := map[keyindex.Key]stored{} // the rows that patches need, whose keys are all among keys
	for _, end := range ends {
		if o := &b.ops[end-1]; len(o.kept()) > 0 {
			if _, kept, from, _ := trace(b.ops, o, false); len(kept) > 0 {
				bases[from] = stored{}
			}
		}
	}
	err := t.find(ctx, keys, func(i int, f *icetable.DataFile, row int64) {
		f.Delete(row)
		if _, needed := bases[keys[i]]; needed {
			bases[keys[i]] = stored{f, row}
		}
	})
	if err != nil {
		return err
	}
	for _, end := range ends {
		o := &b.ops[end-1]
		row := o.image()
		if len(o.kept()) > 0 {
			_, kept, from, deleted := trace(b.ops, o, false)
			switch base := bases[from]; {
			case len(kept) == 0:
			case base.file != nil && !deleted:
				patches = append(patches, patch{o, base})
				continue
			case o.detail.expected:
				if err := t.lacks(); err != nil {
					return err
				}
				continue
			}
			row, _, _, _ = trace(b.ops, o, true)
		}
		if !o.removes {
			if err := t.writeImage(ctx, row, o.key); err != nil {
				return err
			}
		}
	}
	return t.writePatches(ctx, b.ops, patches)
}

// trace follows o's row back through the sorted ops, and with fill takes its kept values from
// them. The columns that are still kept are those of the row that had the key from before
// the buffer, unless that was deleted first.
func trace(ops []op, o *op, fill bool) (row image, kept []string, from keyindex.Key, deleted bool) {
	for row, kept = o.image(), o.kept(); len(kept) > 0; {
		from = o.detail.from
		i, _ := slices.BinarySearchFunc(ops, op{key: from, serial: o.serial}, compareOps)
		if i == 0 || ops[i-1].key != from {
			break
		}
		if o = &ops[i-1]; o.removes {
			return row, kept, from, true
		}
		if slices.Equal(kept, o.kept()) {
			continue
		}
		if fill {
			row = row.filled(kept, o.image())
		}
		kept = slices.DeleteFunc(slices.Clone(kept), func(name string) bool { return !slices.Contains(o.kept(), name) })
	}
	return row, kept, from, false
}

// writePatches has one stored row in memory at a time, since the values that are kept are large.
func (t *table) writePatches(ctx context.Context, ops []op, patches []patch) (err error) {
	if t.output != nil && slices.ContainsFunc(patches, func(p patch) bool { return p.file == t.output.File }) {
		if err := t.finishFile(ctx); err != nil {
			return err
		}
	}
	slices.SortFunc(patches, func(a, b patch) int {
		return cmp.Or(cmp.Compare(a.file.Location, b.file.Location), cmp.Compare(a.row, b.row))
	})
	l := t.layout
	var reader *icetable.Reader
	var base image
	for i, p := range patches {
		if i == 0 || p.file != patches[i-1].file {
			if reader, err = t.ice.Open(ctx, p.file, l.whole.fields); err != nil {
				return err
			}
		}
		if err := l.read(reader, p.row); err != nil {
			return err
		}
		if base.json, base.verbatim, err = l.whole.codec.Encode(base.json[:0], l.whole.row); err != nil {
			return err
		}
		row, kept, _, _ := trace(ops, p.op, true)
		if err := t.writeImage(ctx, row.filled(kept, base), p.op.key); err != nil {
			return err
		}
	}
	return nil
}

// spillKeyless takes the table for a multiset. One that only grows needs no index.
func (t *table) spillKeyless(ctx context.Context, b buffer) (err error) {
	if b.removes {
		if b.ops, err = t.removeKeyless(ctx, b.ops); err != nil {
			return err
		}
	}
	for i := range b.ops {
		if err := t.writeImage(ctx, b.ops[i].image(), keyindex.Key{}); err != nil {
			return err
		}
	}
	return nil
}

// removeKeyless lets each removal cancel an equal row that came before it in the buffer, or
// else delete a stored one. It returns the ops that are left, which all put.
func (t *table) removeKeyless(ctx context.Context, ops []op) (puts []op, err error) {
	for i := range ops {
		row := ops[i].image()
		ops[i].serial = uint32(i)
		if ops[i].key, err = t.layout.keyOf(row.json, event.ImageAfter, row.verbatim); err != nil {
			return nil, err
		}
	}
	var wanted []keyindex.Key
	var copies []int // of each that are to go
	keys, ends := sortOps(ops)
	start := int32(0)
	for i, end := range ends {
		others, unmatched := len(puts), 0
		for _, o := range ops[start:end] {
			switch {
			case !o.removes:
				puts = append(puts, o)
			case len(puts) > others:
				puts = puts[:len(puts)-1]
			default:
				unmatched++
			}
		}
		if unmatched > 0 {
			wanted, copies = append(wanted, keys[i]), append(copies, unmatched)
		}
		start = end
	}
	if len(wanted) == 0 {
		return puts, nil
	}
	if err := t.finishFile(ctx); err != nil {
		return nil, err
	}
	err = t.find(ctx, wanted, func(i int, f *icetable.DataFile, row int64) {
		if copies[i] > 0 {
			f.Delete(row)
			copies[i]--
		}
	})
	if err == nil && slices.Max(copies) > 0 {
		err = t.lacks()
	}
	return puts, err
}

// lacks judges a change that needed a row and found none.
func (t *table) lacks() error {
	switch {
	case t.state.Stage != nil: // the row is yet to be read
	case t.Source != "" && !t.state.Copying:
		return lossError("lacks a row that the source has changed")
	case !t.warned:
		t.warned = true
		t.settings.Logger.Warn("a target table lacks rows that were changed; unless it is still being copied, compare it with walrill verify", "table", t.Want.String())
	}
	return nil
}
