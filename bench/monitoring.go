package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/bench/harness"
	"github.com/walrill/walrill/monitor"
	"github.com/walrill/walrill/sources"
)

// monitoringSuite looks at a host with 200 consumers, and a source whose 5,000 tables
// have each had a change. A time is the mean of 20 calls, with no network. A size is
// that of the answer to a client that takes gzip, as browsers and Prometheus do.
func monitoringSuite() harness.Suite {
	w := new(watched)
	suite := harness.Suite{
		Name: "monitoring", About: "Looking at a host with 5,000 tables and 200 consumers.", Setup: w.start,
		Cases: []harness.Case{{
			Name: "stats", Title: "Engine.Stats", Unit: harness.Seconds(), Targets: []harness.Target{harness.Limit(0.01)},
			Ours: meanSeconds(func() error { w.engine.Stats(); return nil }),
		}, {
			Name: "dir-stats", Title: "The same, from another process", Unit: harness.Seconds(), Targets: []harness.Target{harness.Limit(0.1)},
			Ours: meanSeconds(func() error { _, err := w.dir.Stats(); return err }),
		}},
	}
	for _, route := range []struct{ name, title, path string }{
		{"page", "The page's poll", "/page.json?tables=15&findings=3"}, {"metrics", "A scrape", "/metrics"}, {"status", "/status", "/status"},
	} {
		suite.Cases = append(suite.Cases, harness.Case{
			Name: route.name, Title: route.title, Unit: harness.Seconds(),
			Ours: meanSeconds(func() error { _, err := w.get(route.path, "gzip"); return err }),
		}, harness.Case{
			Name: route.name + "-bytes", Title: "Its size", Unit: harness.Bytes(),
			Ours: func(r *harness.Run) (float64, error) {
				plain, err := w.get(route.path, "identity")
				packed, packErr := w.get(route.path, "gzip")
				r.Notef("%d bytes without gzip", plain)
				return float64(packed), errors.Join(err, packErr)
			},
		})
	}
	return suite
}

func meanSeconds(call func() error) harness.Measure {
	return func(*harness.Run) (float64, error) {
		const calls = 20
		start := time.Now()
		for range calls {
			if err := call(); err != nil {
				return 0, err
			}
		}
		return time.Since(start).Seconds() / calls, nil
	}
}

type watched struct {
	engine  *walrill.Engine
	dir     *walrill.Dir
	handler http.Handler
}

func (w *watched) start(r *harness.Run) (err error) {
	tables, consumers := r.Size(100, 5000), r.Size(10, 200)
	if w.engine, err = walrill.Open(r.Dir, walrill.Options{Logger: slog.New(slog.DiscardHandler)}); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(r.Context())
	r.Cleanup(func() { fail(w.engine.Close()) })
	if w.dir, err = walrill.OpenDir(r.Dir); err != nil {
		return err
	}
	w.handler = monitor.NewHandler(w.engine.Stats, monitor.Options{})
	for i := range consumers {
		go func() {
			fail(w.engine.Consume(ctx, fmt.Sprint("consumer-", i), walrill.ConsumerFunc(func(context.Context, []walrill.Event) error { return nil })))
		}()
	}
	go func() {
		fail(w.engine.Capture(ctx, "shop", sources.Func(func(ctx context.Context, log sources.Log) error {
			var b sources.Batch
			for i := range tables {
				b.Changes = append(b.Changes, walrill.Change{Op: walrill.Update, Table: fmt.Sprint("public.table_", i), After: []byte(`{"id":1}`)})
			}
			if _, err := log.Commit(ctx, b); err != nil {
				return err
			}
			log.Reached(log.Mark())
			<-ctx.Done()
			return ctx.Err()
		})))
	}()
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		s, err := w.dir.Stats()
		var events int
		for _, c := range s.Consumers {
			events += int(c.Events)
		}
		if err != nil || events == tables*consumers && len(s.Sources[0].Tables) == tables {
			return err
		}
	}
	return context.Cause(ctx)
}

// get returns the size of the answer.
func (w *watched) get(path, encoding string) (int, error) {
	request, response := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
	request.Header.Set("Accept-Encoding", encoding)
	if w.handler.ServeHTTP(response, request); response.Code != http.StatusOK {
		return 0, fmt.Errorf("%s: %d %s", path, response.Code, response.Body)
	}
	return response.Body.Len(), nil
}
