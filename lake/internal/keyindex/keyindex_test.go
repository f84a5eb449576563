package keyindex

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func keyFor(n int) Key { return KeyOf(binary.BigEndian.AppendUint64([]byte{1}, uint64(n))) }

func TestFindAgreesWithAScan(t *testing.T) {
	random, dir := rand.New(rand.NewPCG(1, 2)), Dir(t.TempDir())
	const distinct = runRows / 2
	values, x := make([]int, runRows+1000), dir.New("a")
	for row := range values {
		values[row] = random.IntN(distinct)
		if err := x.Add(keyFor(values[row])); err != nil {
			t.Fatal(err)
		}
	}
	check := func(x *Index) {
		t.Helper()
		for _, step := range []int{1, 7, 5000, distinct - 1} {
			var keys []Key
			for n := 0; n < distinct+10; n += step {
				keys = append(keys, keyFor(n))
			}
			found := make([]int, len(values))
			err := x.Find(keys, func(i int, row int64) {
				if found[row]++; values[row] != i*step {
					t.Fatalf("row %d has %d, not %d", row, values[row], i*step)
				}
			})
			for row, n := range values {
				if err != nil || (found[row] == 1) != (n%step == 0) {
					t.Fatalf("step %d: row %d, with %d, was found %d times: %v", step, row, n, found[row], err)
				}
			}
		}
	}
	check(x)
	if err := x.Finish(); err != nil {
		t.Fatal(err)
	}
	check(dir.Open("a", int64(len(values))))

	last := filepath.Join(string(dir), "a.1")
	content, _ := os.ReadFile(last)
	flipped := slices.Clone(content)
	flipped[100] ^= 1
	for _, damaged := range [][]byte{nil, content[:100], flipped, make([]byte, len(content))} {
		if err := os.WriteFile(last, damaged, 0o600); err != nil || dir.Open("a", int64(len(values))) != nil {
			t.Errorf("a damaged run of %d bytes was taken: %v", len(damaged), err)
		}
	}
}
