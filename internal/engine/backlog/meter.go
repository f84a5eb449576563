// Package backlog keeps the figure of what a database holds for a source.
//
// That matters most while the stream stands still. So it is measured beside the
// stream, and the measuring outlives a Run that fails.
package backlog

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/sources"
)

const (
	// usualInterval is the pause between two measurements, and the most that one may take.
	usualInterval = 15 * time.Second
	// keeps is how long a figure is shown. An older one would pass for the present.
	keeps = time.Minute
)

// A Measure asks a database, on a connection of its own. After a permanent error,
// such as a wrong password, it is not called again.
type Measure func(context.Context) (sources.Backlog, error)

// A Meter is one source's figure. The zero Meter is ready, and safe for concurrent use.
type Meter struct {
	mu   sync.Mutex
	last sources.Backlog
	at   time.Time
	stop func() // ends the watch, if there is one
}

// Watch calls measure after each interval, where 0 is the usual one, until the next
// Watch or [Meter.Stop].
func (m *Meter) Watch(logger *slog.Logger, interval time.Duration, measure Measure) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() { m.watch(ctx, logger, cmp.Or(interval, usualInterval), measure) })
	m.replace(func() {
		cancel()
		watching.Wait()
	})
}

func (m *Meter) watch(ctx context.Context, logger *slog.Logger, interval time.Duration, measure Measure) {
	var err error
	for !retry.IsPermanent(err) && retry.Sleep(ctx, interval) == nil {
		bounded, cancel := context.WithTimeout(ctx, usualInterval)
		var b sources.Backlog
		b, err = measure(bounded)
		if cancel(); err == nil {
			m.Report(b)
		} else if ctx.Err() == nil {
			logger.Debug("cannot measure what the database keeps for the source", "error", err)
		}
	}
}

func (m *Meter) replace(stop func()) {
	m.mu.Lock()
	stop, m.stop = m.stop, stop
	m.mu.Unlock()
	if stop != nil {
		stop()
	}
}

// Stop ends the watch, and forgets the figure.
func (m *Meter) Stop() {
	m.replace(nil)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.at = time.Time{}
}

// Report sets the figure.
func (m *Meter) Report(b sources.Backlog) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.last, m.at = b, time.Now()
}

// Last returns the figure, or nil if there is no recent one.
func (m *Meter) Last() *sources.Backlog {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.at) > keeps {
		return nil
	}
	return new(m.last)
}
