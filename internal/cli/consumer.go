package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/control"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
)

func newConsumer(a *console.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "consumer",
		GroupID: groupManage,
		Short:   "List, pause, restart, reset or remove consumers",
		Example: `  walrill consumer list --dir data
  walrill consumer restart --dir data --name audit
  walrill consumer reset --dir data --name audit --after oldest`,
	}
	cmd.AddCommand(
		newList(a, "consumer", "List the consumers and their cursors", consumerTable, func(s walrill.Stats) []walrill.ConsumerStats { return s.Consumers }),
		newConsumerPause(a), newConsumerResume(a), newConsumerRestart(a),
		newConsumerReset(a), newConsumerAccept(a), newConsumerRemove(a),
	)
	return cmd
}

func newConsumerReset(a *console.App) *cobra.Command {
	var after option.Place
	var create bool
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Move a consumer's cursor",
		Long: `Reset moves a consumer's cursor, which wins over one that its destination stores.
Moving it back delivers events again, and moving it on skips them. The consumer
must be paused, or not running.`,
		Example: `  walrill consumer reset --dir data --name audit --after oldest
  walrill consumer reset --dir data --name audit --after "2h ago"
  walrill consumer reset --dir data --name lake --after newest --create`,
	}
	onConsumer(a, cmd, &create, func(dir *walrill.Dir, name string) (string, error) {
		position, err := after.Resolve(dir)
		if err != nil {
			return "", err
		}
		if err := dir.SetCursor(name, position); err != nil {
			return "", err
		}
		stats, err := dir.Stats()
		c, _ := pipeline.FindConsumerStats(stats, name)
		return fmt.Sprintf("goes on after position %d, with %s to deliver", c.Position, console.ByteCount(c.LagBytes)), err
	})
	cmd.Flags().Var(&after, "after", "go on after there: "+option.PlaceHelp)
	cmd.Flags().BoolVar(&create, "create", false, "make the consumer if there is none; it then holds the log back")
	_ = cmd.MarkFlagRequired("after") // fails only for a flag that does not exist
	return cmd
}

func newConsumerRemove(a *console.App) *cobra.Command {
	return onConsumer(a, &cobra.Command{
		Use:     "remove",
		Short:   "Forget a consumer, so that it no longer holds the log back",
		Example: "  walrill consumer remove --dir data --name stdout",
	}, new(false), func(dir *walrill.Dir, name string) (string, error) {
		return "is removed", dir.RemoveConsumer(name)
	})
}

// onConsumer completes a command that acts on one consumer and says what came
// of it. Unless create is set the consumer must exist, so a typo makes none.
func onConsumer(a *console.App, cmd *cobra.Command, create *bool, act func(dir *walrill.Dir, name string) (string, error)) *cobra.Command {
	return onConsumerOf(pipeline.New(a), cmd, create, act)
}

// onConsumerOf is onConsumer for an act that needs the settings too.
func onConsumerOf(p *pipeline.Pipeline, cmd *cobra.Command, create *bool, act func(dir *walrill.Dir, name string) (string, error)) *cobra.Command {
	var name string
	p.Offer(cmd, "dir")
	cmd.Flags().StringVar(&name, "name", "", "the consumer's `name`")
	// These fail only for a flag that does not exist.
	_ = cmd.MarkFlagRequired("name")
	_ = cmd.RegisterFlagCompletionFunc("name", p.Complete(func(s walrill.Stats) []string { return pipeline.ConsumerNames(s.Consumers) }))

	cmd.RunE = func(*cobra.Command, []string) error {
		if err := pipeline.CheckName(name); err != nil {
			return console.Usagef("--name: %w", err)
		}
		dir, stats, err := p.ReadDir()
		if err != nil {
			return err
		}
		// One that has failed at its start may have no cursor.
		if _, ok := pipeline.FindConsumerStats(stats, name); !ok && !*create && len(control.Of(dir, p.Dir, name).Processes()) == 0 {
			return pipeline.NoSuch("consumer", name, pipeline.ConsumerNames(stats.Consumers))
		}
		outcome, err := act(dir, name)
		if errors.Is(err, walrill.ErrBusy) {
			remedy := "Stop the process that delivers it, or run walrill consumer pause"
			if cmd.Name() == "remove" {
				remedy = "Stop the process that runs it, or take it out of the config file and send SIGHUP"
			}
			return fmt.Errorf("%w\n%s, and try again", err, remedy)
		} else if err != nil {
			return err
		}
		fmt.Fprintf(p.Stderr, "Consumer %q %s.\n", name, outcome)
		return nil
	}
	return cmd
}

func newConsumerAccept(a *console.App) *cobra.Command {
	return onConsumer(a, &cobra.Command{
		Use:   "accept",
		Short: "Let a consumer go on with other filters and wrappers",
		Long: `When a consumer's filters or wrappers change so that what it has written is no
longer right, it is refilled, or stops if no source can do that. Accept has it
take those that it next starts with, and leave its destination as it is. The
consumer must be paused, or not running.`,
		Example: "  walrill consumer accept --dir data --name warehouse",
	}, new(false), func(dir *walrill.Dir, name string) (string, error) {
		return "takes the wrappers that it next starts with", dir.AcceptWrappers(name)
	})
}
