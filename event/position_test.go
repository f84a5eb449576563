package event

import "testing"

func TestCursor(t *testing.T) {
	h := NewHistory("log", "run", 2)
	if got, p, err := h.At(77).Split(); got != h || p != 77 || err != nil || h.Log() != "log" || h.Run() != "run" {
		t.Fatalf("got %q, %d, %v", got, p, err)
	}
	for _, bad := range []Cursor{"", "77", "a.b.c.", "a.b.c.-1", "a.b.c.18446744073709551615"} {
		if _, _, err := bad.Split(); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}
