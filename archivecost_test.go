package walrill

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/sources"
)

// A steadySource commits a row that does not compress, at a fixed period.
type steadySource struct {
	period time.Duration
	bytes  int
}

func (s steadySource) Run(ctx context.Context, log sources.Log) (err error) {
	noise, c := rand.NewChaCha8([32]byte{}), Change{Op: Insert, Table: "t", After: make([]byte, s.bytes)}
	for err == nil {
		_, _ = noise.Read(c.After)
		if _, err = log.Commit(ctx, sources.Batch{Changes: []Change{c}, Put: sources.State{"place": []byte(time.Now().String())}}); err == nil {
			err = retry.Sleep(ctx, s.period)
		}
	}
	return err
}

// TestRequestsInAMonth counts what docs/guides/archive.md prices.
func TestRequestsInAMonth(t *testing.T) {
	for name, c := range map[string]struct {
		steadySource
		span    time.Duration // it merges after 128 uploads
		dollars float64       // the most that the requests may cost
	}{
		"a commit a minute": {steadySource{time.Minute, 200}, time.Duration(testenv.Rounds(18, 128)) * 10 * time.Second, 2},
		"five a second":     {steadySource{200 * time.Millisecond, 200}, 128 * time.Second, 14},
		"2 MB a second":     {steadySource{200 * time.Millisecond, 400_000}, 128 * time.Second, 28},
	} {
		t.Run(name, func(t *testing.T) {
			if c.bytes > 200 {
				testenv.RequireLong(t)
			}
			atSite(t, func(s *site) {
				s.opts = Options{Logger: quiet(), RetainBytes: -1}
				h := s.openNew()
				go func() { _ = h.Capture(s.Context(), "db", c.steadySource) }()
				go func() {
					_ = h.Consume(s.Context(), "c", ConsumerFunc(func(context.Context, []Event) error { return nil }))
				}()
				time.Sleep(10 * time.Second)
				was := h.client.Counts()
				time.Sleep(c.span)
				now, millions := h.client.Counts(), float64(30*24*time.Hour)/float64(c.span)/1e6
				writes, reads := float64(now.Creates+now.Lists-was.Creates-was.Lists)*millions, float64(now.Gets-was.Gets)*millions
				cost := 5*writes + 0.4*reads
				s.Logf("%.2f million PUTs and LISTs, %.2f million GETs: $%.2f; %.1f GB sent", writes, reads, cost, float64(now.Sent-was.Sent)*millions/1e3)
				if cost > c.dollars || writes == 0 {
					s.Errorf("a month's requests cost $%.2f, want up to $%.0f", cost, c.dollars)
				}
			})
		})
	}
}
