package main

import (
	"context"
	"io"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
)

// A printer is a consumer.Writer that can be cancelled. A write to a pipe that
// nobody reads cannot be, and would outlast --drain-timeout and --retry-for.
type printer struct {
	out   io.Writer
	lines *consumer.Writer
	ctx   context.Context // of the call in flight
	// abandoned is set once a write is left behind, still using the buffer.
	abandoned error
}

func newPrinter(out io.Writer, format consumer.Format) *printer {
	p := &printer{out: out}
	p.lines = consumer.NewWriter(p, format)
	return p
}

func (p *printer) OnEvents(ctx context.Context, events []event.Event) error {
	if p.ctx = ctx; p.abandoned != nil {
		return p.abandoned
	}
	return p.lines.OnEvents(ctx, events)
}

func (p *printer) OnNotice(ctx context.Context, n event.Notice) error {
	if p.ctx = ctx; p.abandoned != nil {
		return p.abandoned
	}
	return p.lines.OnNotice(ctx, n)
}

func (p *printer) Write(lines []byte) (int, error) {
	written := make(chan error, 1)
	go func() {
		_, err := p.out.Write(lines)
		written <- err
	}()
	var err error
	select {
	case err = <-written:
	case <-p.ctx.Done():
		// A healthy write must finish, or the process might end inside a line.
		select {
		case err = <-written:
		case <-time.After(time.Second):
			err, p.abandoned = p.ctx.Err(), consumer.Permanent(p.ctx.Err())
		}
	}
	if err != nil {
		return 0, err
	}
	return len(lines), nil
}
