package simbucket

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/testing/buckettest"
)

func TestContract(t *testing.T) {
	buckettest.Suite(t, func(*testing.T) bucket.Bucket { return New(1) })
}

func TestFaultsOfAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			faults     Faults
			want       error
			now, later bool
		}{
			{Outage, ErrFault, false, false},
			{Faults{Lose: 1}, ErrFault, true, true},
			{Faults{Late: 1, Lateness: time.Minute}, ErrFault, false, true},
			{Faults{Repeat: 1}, bucket.ErrExists, true, true},
		} {
			b := New(1)
			b.SetFaults(c.faults)
			exists := func() bool {
				_, _, err := b.Client().Get(t.Context(), "a", 0, -1)
				return err == nil
			}
			err := b.Create(t.Context(), "a", buckettest.Content("x"))
			now := exists()
			time.Sleep(time.Minute)
			if later := exists(); !errors.Is(err, c.want) || now != c.now || later != c.later {
				t.Errorf("%+v: %v, and the object exists: %v, later %v", c.faults, err, now, later)
			}
		}
	})
}

func TestAListHasPages(t *testing.T) {
	b, listed := New(1), 0
	for i := range 2*pageSize + 1 {
		if err := b.Create(t.Context(), fmt.Sprint(i), buckettest.Content("")); err != nil {
			t.Fatal(err)
		}
	}
	for range b.List(t.Context(), "", "") {
		listed++
	}
	if listed != 2*pageSize+1 || b.Counts().Lists != 3 {
		t.Errorf("%d objects in %d requests", listed, b.Counts().Lists)
	}
}
