package apply_test

import (
	"errors"
	"io"
	"testing"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/wrap"
	"github.com/walrill/walrill/internal/codec/columns"
	"github.com/walrill/walrill/internal/jobs/apply"
)

func TestAHashThatNamesNoTableShowsNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.send(2, "orders", "users")
		seen := 0
		hashing := func(pattern string) func(*member) {
			return func(m *member) {
				m.Connections = 1
				m.Open = func(string) (apply.Destination, error) {
					c, err := wrap.HashColumns(consumer.NewWriter(counter{&seen}, consumer.JSON{}), make([]byte, 16), pattern)
					return struct {
						consumer.Consumer
						io.Closer
					}{c, io.NopCloser(nil)}, err
				}
			}
		}
		if err := r.once(hashing("customers.id")); !errors.Is(err, columns.ErrUnmatched) || seen > 0 {
			r.Fatalf("%d bytes passed, with %v", seen, err)
		}
		if must(r, r.once(hashing("users.id"))); seen == 0 {
			r.Fatal("nothing passed")
		}
	})
}

type counter struct{ bytes *int }

func (c counter) Write(p []byte) (int, error) {
	*c.bytes += len(p)
	return len(p), nil
}
