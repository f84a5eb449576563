package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/config"
	"github.com/walrill/walrill/internal/params"
	"github.com/walrill/walrill/sources"
)

// A spec is what the description of a source and of a consumer share.
type spec struct {
	role     string // "source" or "consumer"
	name     string
	url      string
	params   url.Values     // to add to the URL
	retryFor *time.Duration // nil if not given

	// naming holds the flags that say which one is meant. options holds those
	// that are also keys in the config file.
	naming, options *pflag.FlagSet
	section         *config.Section // nil if it comes from flags
}

func newSpec(role string) spec {
	return spec{role: role, params: url.Values{}, naming: newFlagSet(), options: newFlagSet()}
}

// param returns a flag that sets a URL parameter.
func (s *spec) param(kind, name string) pflag.Value {
	return &parsedValue{kind: kind, parse: func(text string) error {
		if strings.Trim(text, ", ") == "" {
			return errors.New("it is empty")
		}
		s.params.Add(name, text)
		return nil
	}}
}

// expandURL expands the variables of a URL that came from a flag, so that a
// password need not show in the process list.
func (s *spec) expandURL() (err error) {
	s.url, err = config.ExpandURL(strings.TrimSpace(s.url), ".")
	return usage(s.blame(err))
}

// fullURL is the URL with the parameters that came as flags or keys.
func (s *spec) fullURL() string {
	if len(s.params) == 0 {
		return s.url
	}
	return addParams(s.url, s.params.Encode())
}

// A sourceSpec describes one source.
type sourceSpec struct {
	spec
	excluded *[]string // columns

	// After open: the source as its URL gives it, and without the excluded columns.
	bare, source sources.Source
}

func newSourceSpec() *sourceSpec {
	s := &sourceSpec{spec: newSpec("source")}
	s.naming.StringVar(&s.url, "from", "", "the source's `URL`")
	s.naming.Var(s.param("list", "tables"), "tables", "the tables to capture: names or * patterns, with commas (default all)")
	s.excluded = listFlag(s.options, "exclude-columns", "columns that must never reach the log, as TABLE.COLUMN")
	return s
}

func (s *sourceSpec) open() error {
	kind, err := findSource(s.url)
	if err == nil {
		s.bare, err = kind.open(s.fullURL())
	}
	if s.source = s.bare; err == nil && len(*s.excluded) > 0 {
		s.source = sources.ExcludeColumns(s.bare, *s.excluded...)
	}
	return s.blame(err)
}

// A consumerSpec describes one consumer.
type consumerSpec struct {
	spec
	wrappers       []wrapFunc
	tuning         []walrill.ConsumeOption
	startAt, until place
	pause, longest time.Duration
	onOverflow     string
	acceptGaps     bool

	// After open: the destination, then each wrapper around it.
	layers []consumer.Consumer
}

func newConsumerSpec() *consumerSpec {
	c := &consumerSpec{spec: newSpec("consumer"), onOverflow: "files"}
	c.naming.StringVar(&c.url, "to", "-", "the destination's `URL`")
	c.naming.Var(c.param("name", "format"), "format", "the events' format: "+strings.Join(formatNames(), " or ")+"; for a broker also walrill (default json; debezium in Kafka, walrill in NATS)")

	f := c.options
	tune := func(o walrill.ConsumeOption) { c.tuning = append(c.tuning, o) }
	f.Var(&c.startAt, "start-at", "where a new consumer starts: "+placeHelp+" (default the log's beginning)")
	f.Var(&c.until, "until", "stop the consumer there")
	f.Var(parsed("count", parseCount, func(n int) { tune(walrill.BatchEvents(n)) }), "batch-events", "the most events in a batch (default 1024)")
	f.Var(parsed("size", positive(params.ParseSize), func(n int64) { tune(walrill.BatchBytes(int(n))) }), "batch-bytes", "the most bytes in a batch (default 1MiB)")
	f.Var(parsed("time", positive(params.ParseDuration), func(d time.Duration) { tune(walrill.FlushInterval(d)) }), "flush-interval", "how often a busy destination commits (default 1s)")
	f.Var(parsed("count", parseCount, func(n int) { tune(walrill.MaxAttempts(n)) }), "max-attempts", "give up after this many failures in a row (default never)")
	f.Var(duration(&c.pause), "retry-pause", "the pause after a first failure, which doubles (default 20ms)")
	f.Var(duration(&c.longest), "max-retry-pause", "the longest pause between attempts (default 10s)")
	f.Var(choice(&c.onOverflow, "files", "backup", "always_files"), "on-overflow", "who goes on, and from where, when the consumer overflows the online buffer")
	f.BoolVar(&c.acceptGaps, "accept-gaps", false, "go on, with a warning, past changes that a repair gave up")
	for _, define := range consumerWrappers {
		c.wrappers = append(c.wrappers, define(f))
	}
	return c
}

func (c *consumerSpec) open(p *pipeline) error {
	kind, err := findDestination(c.url)
	if err != nil {
		return c.blame(err)
	}
	if c.longest > 0 && c.pause > c.longest {
		return c.blame(errors.New("retry_pause is longer than max_retry_pause"))
	}
	full := c.fullURL()
	c.name = cmp.Or(c.name, defaultConsumerName(full, kind))
	if err := checkName(c.name); err != nil {
		return fmt.Errorf("--name: %w", err) // a file's names were checked as it was read
	}
	t := target{URL: full, Name: c.name, Dir: p.dir, Stdout: p.stdout, Logger: p.logger().With("consumer", c.name)}
	layer, err := kind.open(t)
	if err != nil {
		return c.blame(err)
	}
	c.layers = append(c.layers, layer)
	for _, wrap := range c.wrappers {
		if layer, err = wrap(layer, t); err != nil {
			return c.blame(err)
		}
		if !reflect.ValueOf(layer).Comparable() || layer != c.outermost() {
			c.layers = append(c.layers, layer)
		}
	}
	if c.acceptGaps {
		c.layers = append(c.layers, &gapAccepter{layer, t.Logger})
	}
	return nil
}

func (c *consumerSpec) outermost() consumer.Consumer { return c.layers[len(c.layers)-1] }

func (c *consumerSpec) close() error {
	var errs []error
	for _, layer := range slices.Backward(c.layers) {
		if closer, ok := layer.(io.Closer); ok {
			errs = append(errs, closer.Close())
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("closing consumer %q: %w", c.name, err)
	}
	return nil
}

// consumeOptions returns the options to deliver from log with.
func (c *consumerSpec) consumeOptions(log timeline, patience time.Duration) ([]walrill.ConsumeOption, error) {
	options := slices.Clone(c.tuning)
	if patience > 0 {
		options = append(options, walrill.RetryFor(patience))
	}
	options = append(options, walrill.RetryPause(c.pause), walrill.MaxRetryPause(c.longest), walrill.OnOverflow(walrill.Overflow(c.onOverflow)))
	if c.startAt.given() {
		p, err := c.startAt.resolve(log)
		if err != nil {
			return nil, err
		}
		options = append(options, walrill.StartAt(p))
	}
	if c.until.given() {
		p, err := c.until.resolve(log)
		switch {
		case err != nil:
			return nil, err
		case p == walrill.Newest:
			options = append(options, walrill.UntilEnd())
		default:
			options = append(options, walrill.Until(p))
		}
	}
	return options, nil
}

// A gapAccepter lets a consumer pass the gap that a repair left.
type gapAccepter struct {
	consumer.Consumer
	log *slog.Logger
}

func (g *gapAccepter) Flush(ctx context.Context) error { return consumer.Flush(ctx, g.Consumer) }

func (g *gapAccepter) Resume(ctx context.Context) (event.Cursor, error) {
	return consumer.Resume(ctx, g.Consumer)
}

func (g *gapAccepter) OnNotice(ctx context.Context, n event.Notice) error {
	if n.Kind != event.Gap {
		return consumer.Notify(ctx, g.Consumer, n)
	}
	// The consumer is not told: having refused the gap, it would drop its unflushed work.
	g.log.Warn("passing a gap in the log", "position", n.Position, "lost", n.Text)
	return nil
}
