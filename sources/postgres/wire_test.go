package postgres

import (
	"errors"
	"testing"
)

func TestCutTupleIsMalformed(t *testing.T) {
	r := &relation{layout: &layout{}, places: []int{0, 1}, old: make(row, 2), new: make(row, 2)}
	whole := []byte("N\x00\x02t\x00\x00\x00\x02abn")
	for n := range whole {
		if _, err := r.readChange(whole[:n]); !errors.Is(err, errMalformed) {
			t.Errorf("%q gave %v", whole[:n], err)
		}
	}
	if c, err := r.readChange(whole); err != nil || string(c.new[0].text) != "ab" || c.new[1].kind != nullValue {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestCopyWantsWholeRows(t *testing.T) {
	w := copyWriter{row: make(row, 2)}
	for _, line := range []string{"", "a\n", "a\tb", "a\tb\tc\n"} {
		if w.parse([]byte(line)) == nil {
			t.Errorf("%q passed for two columns", line)
		}
	}
}
