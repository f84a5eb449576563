package main

// CouchDB: one database of 200,000 documents of about 1 KB, in 8 shards, on
// the same machine as the client.
//
// snapshot times the source with its defaults, from Capture until a consumer
// has seen every document, under Fsync. "bare requests" makes the same listing
// and _bulk_get requests with net/http and discards the documents unparsed.
// "replicator" is the server's own, into an empty database on the same server,
// so it writes as well; it runs for at most 20 seconds.
//
// lag is the median time from sending a PUT until the change arrives, for
// writes 10 ms apart: at a consumer under Fsync, or at a bare long poll.
//
// memory is the peak heap of the snapshot in a process of its own, beside that
// for a database a tenth the size.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/bench/harness"
	"github.com/walrill/walrill/sources/couchdb"
)

const (
	couchURLVariable  = "WALRILL_TEST_COUCHDB_URL"
	couchNameVariable = "WALRILL_BENCH_COUCHDB_NAME"
)

func couchSuite() harness.Suite {
	return harness.Suite{
		Name:  "couchdb",
		About: "The CouchDB source, on documents of 1 KB.",
		Needs: []string{couchURLVariable},
		Setup: couchLoad,
		Cases: []harness.Case{{
			Name: "snapshot", Title: "Snapshot", Unit: harness.Rate("documents"),
			Ours: func(r *harness.Run) (float64, error) {
				return r.Rate(couchDocs(r), func() error { return couchSnapshot(r, "large", couchDocs(r)) })
			},
			Peers:   []harness.Contender{{Name: "bare requests", Measure: couchBareSnapshot}, {Name: "replicator", Measure: couchReplicate}},
			Targets: []harness.Target{harness.Times(0.8, "bare requests"), harness.Times(4, "replicator")},
		}, {
			Name: "lag", Title: "Median lag beyond a bare long poll's", Unit: harness.Seconds(),
			Ours:    couchExtraLag,
			Targets: []harness.Target{harness.Limit(0.002)},
		}, {
			Name: "memory", Title: "Peak heap of a snapshot", Unit: harness.Bytes(), Isolated: true,
			Ours:    couchMemory("large", 1),
			Peers:   []harness.Contender{{Name: "a tenth of the documents", Measure: couchMemory("small", 10)}},
			Targets: []harness.Target{harness.Times(1.15)}, // the same, within the collector's noise
		}},
	}
}

func couchDocs(r *harness.Run) int { return r.Size(5_000, 200_000) }

func couchURL(path string) string {
	return os.Getenv(couchURLVariable) + "/" + os.Getenv(couchNameVariable) + "_" + path
}

// couchCall makes a request, and decodes the answer into v or discards it.
func couchCall(ctx context.Context, client *http.Client, method, url string, body, v any) error {
	var payload []byte
	if body != nil {
		payload, _ = json.Marshal(body)
	}
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s", method, req.URL.Path, resp.Status)
	}
	if v != nil {
		if err := json.NewDecoder(resp.Body).Decode(v); err != nil {
			return err
		}
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

func couchCreate(r *harness.Run, db string) error {
	r.Cleanup(func() { _ = couchCall(context.Background(), http.DefaultClient, "DELETE", couchURL(db), nil, nil) })
	return couchCall(r.Context(), http.DefaultClient, "PUT", couchURL(db+"?q=8"), nil, nil)
}

func couchLoad(r *harness.Run) error {
	if err := os.Setenv(couchNameVariable, fmt.Sprint("bench", time.Now().UnixNano())); err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(1, 2))
	for db, n := range map[string]int{"large": couchDocs(r), "small": couchDocs(r) / 10} {
		if err := couchCreate(r, db); err != nil {
			return err
		}
		var docs []map[string]any
		for i := range n {
			doc := map[string]any{"_id": fmt.Sprintf("doc%07d", i), "n": i, "price": float64(random.IntN(1e5)) / 100}
			for field := range 12 {
				doc[fmt.Sprint("field", field)] = fmt.Sprintf("%016x%016x %016x%016x", random.Uint64(), random.Uint64(), random.Uint64(), random.Uint64())
			}
			if docs = append(docs, doc); len(docs) == 5000 || i == n-1 {
				if err := couchCall(r.Context(), http.DefaultClient, "POST", couchURL(db+"/_bulk_docs"), map[string]any{"docs": docs}, nil); err != nil {
					return err
				}
				docs = nil
			}
		}
	}
	return nil
}

// couchCapture passes a database's events to consume until that returns
// io.EOF. It calls ready, if there is one, once the source has caught up.
func couchCapture(r *harness.Run, db string, ready func(), consume func([]walrill.Event) error) error {
	engine, err := walrill.Open(r.Dir, walrill.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer engine.Close()
	group, ctx := errgroup.WithContext(r.Context())
	source := couchdb.New(couchdb.Config{URL: "couchdb" + strings.TrimPrefix(couchURL(db), "http")})
	group.Go(func() error { return engine.Capture(ctx, "couch", source) })
	group.Go(func() error {
		return engine.Consume(ctx, "count", walrill.ConsumerFunc(func(_ context.Context, events []walrill.Event) error {
			return walrill.Permanent(consume(events))
		}))
	})
	if ready != nil {
		if _, err := engine.WaitSource(ctx, "couch"); err == nil {
			ready()
		}
	}
	if err := group.Wait(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func couchSnapshot(r *harness.Run, db string, docs int) error {
	return couchCapture(r, db, nil, func(events []walrill.Event) error {
		if docs -= len(events); docs == 0 {
			return io.EOF
		}
		return nil
	})
}

func couchMemory(db string, share int) harness.Measure {
	return func(r *harness.Run) (float64, error) {
		peak, err := harness.PeakHeap(func() error { return couchSnapshot(r, db, couchDocs(r)/share) })
		return float64(peak), err
	}
}

type couchRef struct {
	ID string `json:"id"`
}

type couchPage struct {
	Results []couchRef
	LastSeq string `json:"last_seq"`
}

func couchBareSnapshot(r *harness.Run) (float64, error) {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}
	defer client.CloseIdleConnections()
	return r.Rate(couchDocs(r), func() error {
		group, ctx := errgroup.WithContext(r.Context())
		group.SetLimit(8)
		page := couchPage{LastSeq: "0"}
		for listed := 0; listed < couchDocs(r); listed += len(page.Results) {
			page.Results = nil
			if err := couchCall(ctx, client, "GET", couchURL("large/_changes?limit=5000&seq_interval=5000&since="+page.LastSeq), nil, &page); err != nil {
				return errors.Join(group.Wait(), err)
			}
			for refs := range slices.Chunk(page.Results, 1000) {
				group.Go(func() error {
					return couchCall(ctx, client, "POST", couchURL("large/_bulk_get"), map[string]any{"docs": refs}, nil)
				})
			}
		}
		return group.Wait()
	})
}

func couchReplicate(r *harness.Run) (float64, error) {
	copied := fmt.Sprint("copy", time.Now().UnixNano())
	if err := couchCreate(r, copied); err != nil {
		return 0, err
	}
	// A continuous job starts at once and can be cancelled, unlike a single one.
	job := map[string]any{"source": couchURL("large"), "target": couchURL(copied), "continuous": true}
	replicate := os.Getenv(couchURLVariable) + "/_replicate"
	start := time.Now()
	if err := couchCall(r.Context(), http.DefaultClient, "POST", replicate, job, nil); err != nil {
		return 0, err
	}
	job["cancel"] = true
	r.Cleanup(func() { _ = couchCall(context.Background(), http.DefaultClient, "POST", replicate, job, nil) })
	var info struct {
		Docs int `json:"doc_count"`
	}
	for info.Docs < couchDocs(r) && time.Since(start) < 20*time.Second {
		time.Sleep(100 * time.Millisecond)
		if err := couchCall(r.Context(), http.DefaultClient, "GET", couchURL(copied), nil, &info); err != nil {
			return 0, err
		}
	}
	return float64(info.Docs) / time.Since(start).Seconds(), nil
}

// A couchFollower calls arrived for each change until that returns io.EOF.
type couchFollower func(db string, ready func(), arrived func() error) error

func couchExtraLag(r *harness.Run) (float64, error) {
	ours, err := couchLags(r, func(db string, ready func(), arrived func() error) error {
		return couchCapture(r, db, ready, func([]walrill.Event) error { return arrived() })
	})
	if err != nil {
		return 0, err
	}
	bare, err := couchLags(r, func(db string, ready func(), arrived func() error) error {
		ready()
		for page := (couchPage{LastSeq: "0"}); ; {
			url := couchURL(db + "/_changes?feed=longpoll&include_docs=true&limit=5000&seq_interval=5000&since=" + page.LastSeq)
			if err := couchCall(r.Context(), http.DefaultClient, "GET", url, nil, &page); err != nil {
				return err
			}
			if len(page.Results) > 0 && arrived() != nil {
				return nil
			}
		}
	})
	if err != nil {
		return 0, err
	}
	at := func(lags []time.Duration, p float64) time.Duration {
		return harness.Percentile(lags, p).Round(10 * time.Microsecond)
	}
	r.Notef("p50 %v and p99 %v; bare %v and %v", at(ours, 0.5), at(ours, 0.99), at(bare, 0.5), at(bare, 0.99))
	return max(at(ours, 0.5)-at(bare, 0.5), 0).Seconds(), nil
}

// couchLags writes to a new database, one document at a time, and returns
// the sorted lags.
func couchLags(r *harness.Run, follow couchFollower) ([]time.Duration, error) {
	db, writes := fmt.Sprint("lag", time.Now().UnixNano()), r.Size(100, 300)
	if err := couchCreate(r, db); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	ready, arrivals := make(chan struct{}), make(chan time.Time, writes)
	var following sync.WaitGroup
	following.Go(func() {
		left := writes
		err := follow(db, func() { close(ready) }, func() error {
			arrivals <- time.Now()
			if left--; left == 0 {
				return io.EOF
			}
			return nil
		})
		if err != nil {
			cancel(err)
		}
	})
	select {
	case <-ready:
	case <-ctx.Done():
	}
	var lags []time.Duration
	for i := range writes {
		time.Sleep(10 * time.Millisecond)
		sent := time.Now()
		if err := couchCall(ctx, http.DefaultClient, "PUT", couchURL(fmt.Sprint(db, "/", i)), map[string]string{"text": strings.Repeat("x", 1000)}, nil); err != nil {
			return nil, err
		}
		select {
		case arrived := <-arrivals:
			lags = append(lags, arrived.Sub(sent))
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	following.Wait()
	slices.Sort(lags)
	return lags, nil
}
