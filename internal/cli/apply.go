package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/cli/runner"
	"github.com/walrill/walrill/internal/codec/topic"
	"github.com/walrill/walrill/internal/jobs/apply"
)

// An applier is the command apply.
type applier struct {
	*pipeline.Pipeline
	from    pipeline.Spec
	to      *pipeline.Consumer
	group   string
	options apply.Options
	broker  apply.Broker
}

func newApply(a *console.App) *cobra.Command {
	p := &applier{Pipeline: pipeline.New(a), from: pipeline.NewSpec("source"), to: pipeline.NewDestination()}
	cmd := &cobra.Command{
		Use:     "apply",
		GroupID: groupDeliver,
		Short:   "Deliver from Kafka or NATS, sharing the tables with other processes",
		Long: `Apply reads what "walrill run --format walrill" has sent to Kafka or NATS, and
delivers it. It needs no data directory. Processes with the same --group share
the tables between them, on any machines, and take over from one that dies.

Each table is delivered in order, and exactly once to a destination that stores
a cursor. In --to, {table} stands for the table's name.`,
		Example: `  walrill apply --from 'kafka://broker:9092?prefix=shop' --group replica --to postgres://app@replica/shop
  walrill apply --from 'nats://broker:4222?prefix=shop' --group lake --to 'file:lake/{table}.jsonl' --once`,
		RunE: func(cmd *cobra.Command, _ []string) error { return p.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	flags.StringVar(&p.from.URL, "from", "", "the broker's `URL`: kafka://host:9092?prefix=NAME or nats://host:4222?prefix=NAME")
	flags.StringVar(&p.group, "group", "", "the `name` that all processes with this destination share")
	flags.AddFlagSet(p.to.Naming)
	flags.Var(option.TableList(&p.options.Tables), "tables", "the tables to deliver: names or * patterns, with commas (default all)")
	flags.Var(option.Parsed("count", option.ParseCount, func(n int) { p.options.Connections = n }), "connections", "how many tables to write at a time (default 8)")
	flags.BoolVar(&p.Once, "once", false, "end when the group has delivered all that the broker held at the start")
	flags.AddFlag(p.Settings.Lookup("retry-for"))
	flags.BoolVar(&p.options.AcceptGaps, "accept-gaps", false, "go on, with a warning, past messages that the broker has deleted")
	// Not dead letters, which need a data directory, nor lanes within a table.
	for _, define := range []pipeline.ConsumerWrapper{pipeline.RenameTables, pipeline.TechnicalFields, pipeline.HideColumns} {
		p.to.Wrappers = append(p.to.Wrappers, define(flags))
	}
	p.to.Wrappers = append(p.to.Wrappers, pipeline.FilterEvents(p.to.Options))
	flags.AddFlagSet(p.to.Options)
	option.Delivery.Put(flags, "connections")
	option.Failures.Put(flags, "accept-gaps")
	return groupFlags(cmd, "from", "group", "to", "tables", "once")
}

func (p *applier) run(ctx context.Context) error {
	if p.from.URL == "" || p.group == "" {
		return console.Usagef("name the broker with --from and the consumer group with --group")
	}
	if err := errors.Join(p.from.ExpandURL(), p.to.ExpandURL()); err != nil {
		return err
	}
	ctx, unhook := onHangup(ctx, func() { p.Logger().Warn(runner.NothingToReload) })
	defer unhook()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if p.EventsOnStdout = endpoint.Scheme(p.to.URL) == endpoint.StdoutScheme; p.EventsOnStdout {
		go endpoint.WhenReaderLeaves(ctx, p.Stdout, func() { stop(endpoint.ErrReaderLeft) })
	}
	p.Stdout = endpoint.SharedStdout(p.Stdout)
	var err error
	if p.broker, err = endpoint.OpenBroker(p.from.URL, p.group); err != nil {
		return console.Usage(p.from.Blame(err))
	}
	if err := p.checkDestination(); err != nil {
		return console.Usage(err)
	}
	p.options.Open, p.options.Once, p.options.RetryFor, p.options.Logger = p.openTable, p.Once, p.Patience(nil), p.Logger()
	p.options.Filtered, p.options.Apart = option.FirstChanged(p.to.Options) != "", strings.Contains(p.to.URL, endpoint.TableInURL)
	switch err := apply.Run(ctx, p.broker, p.options); {
	case errors.Is(err, endpoint.ErrReaderLeft), errors.Is(context.Cause(ctx), endpoint.ErrReaderLeft):
		return nil
	case errors.Is(err, apply.ErrLost):
		return fmt.Errorf("%w\nPass that with --accept-gaps, and fix the destination with walrill snapshot at the sender", err)
	case ctx.Err() == nil || !errors.Is(err, ctx.Err()):
		return err
	case p.Once:
		return runner.ErrInterrupted
	}
	return nil
}

// checkDestination finds the mistakes in --to before the group is joined.
func (p *applier) checkDestination() error {
	kind, _ := p.Destinations.Find(p.to.URL)
	if kind.Whole {
		return errors.New("--to: this destination is fed from a log, and not from a broker; run walrill follow beside the sender")
	}
	if kind.PerTable != "" && !strings.Contains(p.to.URL, endpoint.TableInURL) {
		return fmt.Errorf("--to: this destination has one writer, so each table needs its own, as in %s", kind.PerTable)
	}
	trial, err := p.openTable("table")
	if err != nil {
		return err
	}
	return trial.Close()
}

func (p *applier) openTable(table string) (apply.Destination, error) {
	if topic.Clean(table) != table { // it goes into a URL
		return nil, fmt.Errorf("%q is no name that Walrill sends to; let nothing else publish under the prefix", table)
	}
	c := *p.to
	c.Name = topic.Shorten(p.group+"."+p.broker.Prefix()+"."+table, 100)
	c.URL = strings.ReplaceAll(c.URL, endpoint.TableInURL, table)
	if err := endpoint.CheckLetterCase(p.to.URL, table); err != nil {
		return nil, err
	}
	if err := c.Open(p.Pipeline); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return tableDestination{c.Wrapped, c.Close}, nil
}

// A tableDestination is a destination in its wrappers, which closes them all.
type tableDestination struct {
	consumer.Consumer
	close func() error
}

func (d tableDestination) Close() error { return d.close() }

func (d tableDestination) FollowsSchema() bool { return consumer.FollowsSchema(d.Consumer) }

func (d tableDestination) Flush(ctx context.Context) error { return consumer.Flush(ctx, d.Consumer) }

func (d tableDestination) Resume(ctx context.Context) (event.Cursor, error) {
	return consumer.Resume(ctx, d.Consumer)
}
