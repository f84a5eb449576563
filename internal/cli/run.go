package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/cli/runner"
)

func newRun(a *console.App) *cobra.Command {
	p, from, to := pipeline.New(a), pipeline.NewSource(), pipeline.NewConsumer()
	cmd := &cobra.Command{
		Use:     "run",
		GroupID: groupDeliver,
		Short:   "Capture from sources and deliver to destinations",
		Long: `Run captures each source into the data directory and delivers the log to each
destination, going on from where the last run ended. With no source it
delivers what the directory holds.

SIGTERM or Ctrl-C stops the sources, lets the consumers catch up and saves
their cursors. A second signal leaves at once, which loses nothing either.
SIGHUP reloads the config file.

With --archive the log outlives the machine: a run on an empty directory goes on
from the archive, and one with --standby waits until it has no live writer.

` + a.Destinations.Help(),
		Example: `  walrill run --dir data --from postgres://app@db/shop --tables public.orders
  walrill run --dir data --from 'mysql://app:${PASSWORD}@db/shop' --to file:shop.jsonl --once
  walrill run --config walrill.yaml --listen 9090
  walrill run --config walrill.yaml --archive s3://logs/shop --standby`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := p.Describe(from, to); err != nil {
				return err
			}
			if err := p.OpenArchive(); err != nil {
				return err
			}
			return serve(cmd.Context(), p, (*runner.Runner).Host)
		},
	}
	from.Naming.StringVar(&from.Name, "source", "", "the source's `name` (default the directory's one source, or the database's name)")
	to.Naming.StringVar(&to.Name, "name", "", "the consumer's `name`, under which its cursor is kept (default made from --to)")

	p.Offer(cmd, "dir")
	flags := cmd.Flags()
	flags.AddFlagSet(from.Naming)
	flags.AddFlagSet(to.Naming)
	flags.BoolVar(&p.Once, "once", false, "end when all that the sources held at the start has been delivered")
	flags.AddFlagSet(p.Settings)
	flags.AddFlagSet(from.Options)
	flags.AddFlagSet(to.Options)
	option.Naming.Put(flags, "source", "name")
	return groupFlags(cmd, "dir", "from", "to", "tables", "once")
}

// serve is deliver for a command that reloads its config file at SIGHUP.
func serve(ctx context.Context, p *pipeline.Pipeline, run func(*runner.Runner, context.Context) error) error {
	reloads := make(chan struct{}, 1)
	ctx, stop := onHangup(ctx, func() {
		select {
		case reloads <- struct{}{}:
		default: // the one that waits will read the same file
		}
	})
	defer stop()
	return deliver(ctx, p, func(r *runner.Runner, ctx context.Context) error {
		r.Reloads = reloads
		return run(r, ctx)
	})
}

// deliver opens what p describes, and has run deliver it.
func deliver(ctx context.Context, p *pipeline.Pipeline, run func(*runner.Runner, context.Context) error) (err error) {
	if err := recognizeTargets(ctx, p); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	if err := p.Open(); err != nil {
		return err
	}
	r := &runner.Runner{Pipeline: p, Explain: explainTarget}
	return r.Conclude(run(r, ctx))
}
