package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/wrap"
	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
)

const maxLanes = 256

// A Consumer describes one consumer.
type Consumer struct {
	Spec
	Wrappers       []WrapFunc
	tuning         []walrill.ConsumeOption
	startAt, Until option.Place
	pause, longest time.Duration
	OnOverflow     string
	AcceptGaps     bool
	lanes          int
	matched        []string // the patterns that Vet has found to match

	// After open: the destination followed by any lanes, and what to deliver to.
	Opened  []consumer.Consumer
	Wrapped consumer.Consumer
}

// NewDestination describes a consumer that has no options yet.
func NewDestination() *Consumer {
	c := &Consumer{Spec: NewSpec("consumer")}
	c.Naming.StringVar(&c.URL, "to", "-", "the destination's `URL`")
	c.Naming.Var(c.Param("name", "format"), "format", "the events' format: "+strings.Join(endpoint.FormatNames(), " or ")+"; for a broker also walrill (default json; debezium in Kafka, walrill in NATS)")
	option.Naming.Gather(c.Naming)
	return c
}

func NewConsumer() *Consumer {
	c := NewDestination()
	c.OnOverflow = "files"
	c.Naming.VarPF(c.Param("bool", "schema_changes"), "schema-changes", "", "in the json format, also write the events about tables: ddl and loaded").NoOptDefVal = "true"
	option.Naming.Gather(c.Naming)

	f := c.Options
	tune := func(o walrill.ConsumeOption) { c.tuning = append(c.tuning, o) }
	f.Var(&c.startAt, "start-at", "where a new consumer starts: "+option.PlaceHelp+" (default the log's beginning)")
	f.Var(&c.Until, "until", "stop the consumer there")
	f.Var(option.Parsed("count", option.ParseCount, func(n int) { tune(walrill.BatchEvents(n)) }), "batch-events", "the most events in a batch (default 1024)")
	f.Var(option.Parsed("size", option.Positive(params.ParseSize), func(n int64) { tune(walrill.BatchBytes(int(n))) }), "batch-bytes", "the most bytes in a batch (default 1MiB)")
	f.Var(option.Parsed("time", option.Positive(params.ParseDuration), func(d time.Duration) { tune(walrill.FlushInterval(d)) }), "flush-interval", "how often a busy destination commits (default 1s)")
	f.Var(option.Parsed("count", option.ParseCount, func(n int) { tune(walrill.MaxAttempts(n)) }), "max-attempts", "give up after this many failures in a row (default never)")
	f.Var(option.Duration(&c.pause), "retry-pause", "the pause after a first failure, which doubles (default 20ms)")
	f.Var(option.Duration(&c.longest), "max-retry-pause", "the longest pause between attempts (default 10s)")
	f.Var(option.Choice(&c.OnOverflow, "files", "backup", "always_files"), "on-overflow", "who goes on, and from where, when the consumer overflows the online buffer")
	f.BoolVar(&c.AcceptGaps, "accept-gaps", false, "go on, with a warning, past changes that a repair gave up")
	f.Var(option.Parsed("count", option.ParseCount, func(n int) { c.lanes = n }), "parallel", "deliver over this many connections, in order per key and at least once")
	option.Failures.Put(f, "max-attempts", "retry-pause", "max-retry-pause", "accept-gaps")
	option.Delivery.Gather(f)
	for _, define := range consumerWrappers {
		c.Wrappers = append(c.Wrappers, define(f))
	}
	return c
}

func (c *Consumer) Open(p *Pipeline) error {
	kind, err := p.Destinations.Find(c.URL)
	if err != nil {
		return c.Blame(err)
	}
	if c.longest > 0 && c.pause > c.longest {
		return c.Blame(errors.New("retry_pause is longer than max_retry_pause"))
	}
	full := c.FullURL()
	c.Name = cmp.Or(c.Name, endpoint.DefaultConsumerName(full, kind))
	if err := CheckName(c.Name); err != nil {
		return fmt.Errorf("--name: %w", err) // a file's names were checked as it was read
	}
	t := endpoint.Target{URL: full, Name: c.Name, Dir: p.Dir, Stdout: p.Stdout, Logger: p.Logger().With("consumer", c.Name)}
	c.Wrapped, err = c.openDestination(kind, t)
	if err == nil && c.lanes > 1 {
		c.Wrapped, err = c.openLanes(kind, t)
	}
	for i := 0; err == nil && i < len(c.Wrappers); i++ {
		c.Wrapped, err = c.Wrappers[i](c.Wrapped, t)
	}
	if c.AcceptGaps {
		c.Wrapped = &gapAccepter{c.Wrapped, t.Logger}
	}
	return c.Blame(err)
}

// Another opens a consumer like c, with a destination of its own. The caller closes
// it in any case.
func (c *Consumer) Another(p *Pipeline) (*Consumer, error) {
	another := *c
	another.Opened = nil
	return &another, another.Open(p)
}

func (c *Consumer) openDestination(kind endpoint.DestinationKind, t endpoint.Target) (consumer.Consumer, error) {
	destination, err := kind.Open(t)
	if err == nil {
		c.Opened = append(c.Opened, destination)
	}
	return destination, err
}

// openLanes gives no lane the consumer's own name. Its cursor would speak for
// that lane alone, and a later run without lanes would trust it.
func (c *Consumer) openLanes(kind endpoint.DestinationKind, t endpoint.Target) (consumer.Consumer, error) {
	if c.lanes > maxLanes {
		return nil, fmt.Errorf("parallel: %d is the most", maxLanes)
	}
	if kind.Whole {
		return nil, errors.New("parallel: this destination has one writer; leave the option out")
	}
	if endpoint.Scheme(t.URL) == endpoint.StdoutScheme || endpoint.IsPath(t.URL) {
		return nil, errors.New("parallel: a file or standard output has one writer; leave the option out")
	}
	for i := range c.lanes {
		t.Name = fmt.Sprintf("%s.lane%d", c.Name, i+1)
		if _, err := c.openDestination(kind, t); err != nil {
			return nil, err
		}
	}
	return wrap.Parallel(c.Opened[1:]...)
}

func (c *Consumer) Close() error {
	var errs []error
	for _, destination := range c.Opened {
		errs = append(errs, CloseConsumer(destination))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("closing consumer %q: %w", c.Name, err)
	}
	return nil
}

func CloseConsumer(c consumer.Consumer) error {
	if closer, ok := c.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// ConsumeOptions returns the options to deliver from log with.
func (c *Consumer) ConsumeOptions(log option.Timeline, patience time.Duration) ([]walrill.ConsumeOption, error) {
	options := slices.Clone(c.tuning)
	if patience > 0 {
		options = append(options, walrill.RetryFor(patience))
	}
	options = append(options, walrill.RetryPause(c.pause), walrill.MaxRetryPause(c.longest), walrill.OnOverflow(walrill.Overflow(c.OnOverflow)))
	if c.startAt.Given() {
		p, err := c.startAt.Resolve(log)
		if err != nil {
			return nil, err
		}
		options = append(options, walrill.StartAt(p))
	}
	if c.Until.Given() {
		p, err := c.Until.Resolve(log)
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
