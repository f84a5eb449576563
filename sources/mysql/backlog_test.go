package mysql

import (
	"testing"

	"github.com/walrill/walrill/sources/mysql/internal/binlog"
)

func TestBytesAfterAPlace(t *testing.T) {
	ends := []binlog.Place{{File: "b.1", Offset: 1000}, {File: "b.2", Offset: 500}, {File: "b.3", Offset: 70}}
	for from, want := range map[binlog.Place]int64{{File: "b.2", Offset: 100}: 470, {File: "b.3", Offset: 70}: 0, {File: "b.3", Offset: 90}: 0} {
		if got, err := bytesAfter(from, ends); got != want || err != nil {
			t.Errorf("after %s: got %d, %v; want %d", from, got, err, want)
		}
	}
	if _, err := bytesAfter(binlog.Place{File: "b.0"}, ends); err == nil {
		t.Error("a purged file gave a figure")
	}
}
