package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/control"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
)

func newConsumerPause(a *console.App) *cobra.Command {
	return onRunningConsumer(a, control.Consumer.Pause, &cobra.Command{
		Use:   "pause",
		Short: "Have nobody deliver to a consumer, while the others go on",
		Long: `Pause returns once the batch in flight is finished and the destination's
connections are closed. The consumer's events then wait in the log, also across
restarts, until walrill consumer resume.

No backup process takes a paused consumer over. To hand it to one, use walrill
online stop.`,
		Example: "  walrill consumer pause --dir data --name warehouse",
	})
}

func newConsumerResume(a *console.App) *cobra.Command {
	return onRunningConsumer(a, control.Consumer.Resume, &cobra.Command{
		Use:   "resume",
		Short: "Take a pause back",
		Long: `Resume waits until the consumer is delivered again. If that fails, it says why
and exits 1; the pause is lifted either way.`,
		Example: "  walrill consumer resume --dir data --name warehouse",
	})
}

func newConsumerRestart(a *console.App) *cobra.Command {
	return onRunningConsumer(a, control.Consumer.Restart, &cobra.Command{
		Use:   "restart",
		Short: "Start one consumer of a running process anew, as after a failure",
		Long: `Restart has each run, backup and follow that has the consumer stop it, and start
it from its cursor with new connections. It waits until the consumer is
delivered. If that fails, it says why and exits 1.

It reads no config file or password again: SIGHUP does that.`,
		Example: "  walrill consumer restart --dir data --name warehouse",
	})
}

// onRunningConsumer completes a command that waits for other processes to act.
func onRunningConsumer(a *console.App, act func(control.Consumer, context.Context) (string, error), cmd *cobra.Command) *cobra.Command {
	p, timeout := pipeline.New(a), time.Minute
	onConsumerOf(p, cmd, new(false), func(dir *walrill.Dir, name string) (string, error) {
		ctx := cmd.Context()
		if timeout > 0 {
			var cancel func()
			ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("waited for %s (see --timeout and walrill status)", timeout))
			defer cancel()
		}
		return act(control.Of(dir, p.Dir, name), ctx)
	})
	cmd.Flags().Var(option.Duration(&timeout), "timeout", "how long to wait for it to take effect; 0 is for ever (default 1m)")
	return cmd
}
