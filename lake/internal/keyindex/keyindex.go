// Package keyindex finds the rows of a data file by their keys, without holding
// those in the heap.
//
// A data file never changes, so neither does its index, and nothing in it can be
// out of date: whether a row still counts is for the table's deletes to say. An
// index is only a cache. It is never synced, and one that is missing or damaged is
// built again from its data file.
//
// An index is a series of runs, each a file for the next runRows rows:
//
//	NAME.0   entries, sorted by key │ CRC-32C of the file's name and the entries
//	NAME.1   …
//
// An entry is a key and a row's position, as three words in the machine's byte order.
package keyindex

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"unsafe"

	"github.com/edsrzf/mmap-go"
)

// runRows bounds the heap that an index takes while it is built, at 12 MiB.
const runRows = 1 << 19

// A Key stands for a row's key.
type Key struct{ hi, lo uint64 }

// KeyOf returns the key for some bytes. Short ones are kept as they are, and so in
// order; of others it takes 120 bits of SHA-256. They may not start with 0xFF, nor
// differ from those of another key only by zeros at their end.
func KeyOf(b []byte) Key {
	var words [sha256.Size]byte
	if len(b) <= 16 {
		copy(words[:], b)
	} else {
		words = sha256.Sum256(b)
		words[0] = 0xFF
	}
	return Key{binary.BigEndian.Uint64(words[:]), binary.BigEndian.Uint64(words[8:])}
}

// Compare orders keys.
func (k Key) Compare(other Key) int {
	if k.hi != other.hi {
		return cmp.Compare(k.hi, other.hi)
	}
	return cmp.Compare(k.lo, other.lo)
}

func (k Key) less(other Key) bool { return k.hi < other.hi || k.hi == other.hi && k.lo < other.lo }

type entry struct {
	key Key
	row int64
}

const entryBytes = int(unsafe.Sizeof(entry{}))

// A Dir holds indexes, under names with no dot.
type Dir string

// An Index is for one goroutine at a time. It holds nothing open.
type Index struct {
	path string
	runs []run
	tail []entry // those that are in no run yet
	ends []int   // of the stretches of tail that Find has sorted
	rows int64
}

type run struct {
	path        string
	rows        int
	first, last Key
}

// New returns an empty index.
func (d Dir) New(name string) *Index { return &Index{path: filepath.Join(string(d), name)} }

// Open returns the index of a file of so many rows, or nil if there is no sound one.
func (d Dir) Open(name string, rows int64) *Index {
	x := d.New(name)
	for x.rows < rows {
		r, sound := x.nextRun(int(min(rows-x.rows, runRows))), false
		err := r.view(func(entries []entry, sum []byte) {
			sound = string(sum) == string(r.checksum(entries))
			r.first, r.last = entries[0].key, entries[len(entries)-1].key
		})
		if err != nil || !sound {
			return nil
		}
		x.runs, x.rows = append(x.runs, r), x.rows+int64(r.rows)
	}
	return x
}

// Prune removes all indexes but those to keep.
func (d Dir) Prune(keep map[string]bool) error {
	files, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, f := range files {
		if name, _, _ := strings.Cut(f.Name(), "."); !keep[name] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(string(d), f.Name())))
		}
	}
	return err
}

func (x *Index) nextRun(rows int) run {
	return run{path: fmt.Sprint(x.path, ".", len(x.runs)), rows: rows}
}

// Add takes the key of the file's next row.
func (x *Index) Add(k Key) error {
	if len(x.tail) == cap(x.tail) { // append would take many small steps
		x.tail = append(make([]entry, 0, min(4*len(x.tail)+64, runRows)), x.tail...)
	}
	x.tail = append(x.tail, entry{k, x.rows})
	if x.rows++; len(x.tail) < runRows {
		return nil
	}
	return x.writeRun()
}

// Finish follows the last Add.
func (x *Index) Finish() (err error) {
	if len(x.tail) > 0 {
		err = x.writeRun()
	}
	x.tail = nil
	return err
}

func sortEntries(entries []entry) {
	slices.SortFunc(entries, func(a, b entry) int { return a.key.Compare(b.key) })
}

// writeRun renames the file into place, since another process may have its twin mapped.
func (x *Index) writeRun() error {
	sortEntries(x.tail)
	r := x.nextRun(len(x.tail))
	r.first, r.last = x.tail[0].key, x.tail[r.rows-1].key
	if err := os.MkdirAll(filepath.Dir(r.path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(r.path), "draft.")
	if err != nil {
		return err
	}
	if _, err = f.Write(bytesOf(x.tail)); err == nil {
		_, err = f.Write(r.checksum(x.tail))
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), r.path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	x.runs, x.tail, x.ends = append(x.runs, r), x.tail[:0], nil
	return nil
}

func bytesOf(entries []entry) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&entries[0])), len(entries)*entryBytes)
}

func (r run) checksum(entries []entry) []byte {
	castagnoli := crc32.MakeTable(crc32.Castagnoli)
	sum := crc32.Update(crc32.Checksum([]byte(filepath.Base(r.path)), castagnoli), castagnoli, bytesOf(entries))
	return binary.NativeEndian.AppendUint32(nil, sum)
}

// view maps the run for the length of a call.
func (r run) view(use func(entries []entry, sum []byte)) error {
	f, err := os.Open(r.path)
	if err != nil {
		return err
	}
	defer f.Close()
	mapped, err := mmap.Map(f, mmap.RDONLY, 0)
	if err != nil {
		return fmt.Errorf("mapping %s: %w", r.path, err)
	}
	if size := r.rows * entryBytes; len(mapped) == size+crc32.Size {
		use(unsafe.Slice((*entry)(unsafe.Pointer(&mapped[0])), r.rows), mapped[size:])
	} else {
		err = fmt.Errorf("%s has the wrong size", r.path)
	}
	return errors.Join(err, mapped.Unmap())
}

// Find calls found for each row that has one of keys, which are sorted and distinct.
// A run whose range holds none of them is not read.
func (x *Index) Find(keys []Key, found func(i int, row int64)) error {
	for _, r := range x.runs {
		if i, _ := slices.BinarySearchFunc(keys, r.first, Key.Compare); i == len(keys) || r.last.less(keys[i]) {
			continue
		}
		if err := r.view(func(entries []entry, _ []byte) { intersect(entries, keys, found) }); err != nil {
			return err
		}
	}
	start := 0
	for _, end := range x.ends {
		intersect(x.tail[start:end], keys, found)
		start = end
	}
	if latest := x.tail[start:]; len(latest) > 0 {
		sortEntries(latest)
		intersect(latest, keys, found)
		x.ends = append(x.ends, len(x.tail))
	}
	return nil
}

func intersect(entries []entry, keys []Key, found func(i int, row int64)) {
	for e, k := 0, 0; e < len(entries) && k < len(keys); {
		switch have, want := entries[e].key, keys[k]; {
		case have == want:
			found(k, entries[e].row)
			e++
		case have.less(want):
			e = gallop(e, len(entries), func(i int) bool { return !entries[i].key.less(want) })
		default:
			k = gallop(k, len(keys), func(i int) bool { return !keys[i].less(have) })
		}
	}
}

// gallop is sort.Search between from, which is not reached, and end. It is quick if the answer is near.
func gallop(from, end int, reached func(int) bool) int {
	step := 1
	for ; from+step < end && !reached(from+step); step *= 2 {
		from += step
	}
	from++
	return from + sort.Search(min(step-1, end-from), func(i int) bool { return reached(from + i) })
}
