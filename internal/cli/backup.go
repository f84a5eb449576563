package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/cli/runner"
)

func newBackup(a *console.App) *cobra.Command {
	cmd := newSecondProcess(pipeline.New(a), (*runner.Runner).Backup, &cobra.Command{
		Use:   "backup",
		Short: "Stand by, and deliver when the host cannot",
		Long: `Backup stands by for a consumer of the host. It takes over when the host dies
or online delivery is stopped, delivers all that the log holds, and hands back
when the host asks. Either process may start first.

Give it the same --name and --to as the host, or the same config file: it then
stands by for every consumer in the file, or for the one named. SIGHUP reloads
the file.`,
		Example: `  walrill backup --dir data --name audit --to file:audit.jsonl
  walrill backup --config walrill.yaml`,
	})
	return groupFlags(cmd, "config", "dir", "name", "to")
}

// newSecondProcess completes a command that delivers beside the host.
func newSecondProcess(p *pipeline.Pipeline, run func(*runner.Runner, context.Context) error, cmd *cobra.Command) *cobra.Command {
	to := pipeline.NewConsumer()
	cmd.GroupID = groupDeliver
	p.Offer(cmd, "dir")
	flags := cmd.Flags()
	flags.StringVar(&to.Name, "name", "", "the consumer's `name`, under which its cursor is kept (default made from --to)")
	flags.AddFlagSet(to.Naming)
	for _, name := range []string{"listen", "retry-for", "stuck-after"} {
		flags.AddFlag(p.Settings.Lookup(name))
	}
	flags.AddFlagSet(to.Options)
	_ = flags.MarkHidden("on-overflow") // only a host has an online buffer

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		listen := p.Listen // the file's address is the host's
		if err := p.DescribeConsumers(to); err != nil {
			return err
		}
		if p.Listen = listen; p.FromArchive {
			if err := p.OpenArchive(); err != nil {
				return err
			}
		}
		return serve(cmd.Context(), p, run)
	}
	return cmd
}
