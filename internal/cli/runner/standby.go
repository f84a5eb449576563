package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/base/printable"
)

// A watchedBucket remembers how its last request went, so that /readyz can
// speak of the store with no request of its own.
type watchedBucket struct {
	bucket.Bucket
	last atomic.Pointer[error]
}

func (w *watchedBucket) note(err error) error {
	if errors.Is(err, bucket.ErrExists) || errors.Is(err, bucket.ErrNotFound) {
		w.last.Store(new(error))
	} else if !errors.Is(err, context.Canceled) {
		w.last.Store(&err)
	}
	return err
}

func (w *watchedBucket) trouble() error {
	if last := w.last.Load(); last != nil {
		return *last
	}
	return errors.New("the store has yet to answer")
}

func (w *watchedBucket) Create(ctx context.Context, name string, content *io.SectionReader) error {
	return w.note(w.Bucket.Create(ctx, name, content))
}

func (w *watchedBucket) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, bucket.Object, error) {
	body, object, err := w.Bucket.Get(ctx, name, offset, length)
	return body, object, w.note(err)
}

func (w *watchedBucket) List(ctx context.Context, prefix, after string) iter.Seq2[bucket.Object, error] {
	return func(yield func(bucket.Object, error) bool) {
		for object, err := range w.Bucket.List(ctx, prefix, after) {
			if !yield(object, w.note(err)) || err != nil {
				return
			}
		}
		_ = w.note(nil)
	}
}

// waitingHandler answers for a process that is not the writer yet. A standby
// that can read the archive is ready: one that never were would hold up a rolling update.
func waitingHandler(standby bool, store *watchedBucket, metrics prometheus.Gatherer) http.Handler {
	state := func() (text string, ready bool) {
		if err := store.trouble(); err != nil {
			return "archive: " + printable.Line(err.Error()), false
		} else if !standby {
			return "opening the archive " + store.String(), false
		}
		return "standing by for " + store.String(), true
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		text, ready := state()
		status := http.StatusServiceUnavailable
		if ready && (r.URL.Path == "/readyz" || r.URL.Path == "/") {
			status = http.StatusOK
		}
		http.Error(w, text, status) // as plain text, whatever the status
	})
	return routes
}
