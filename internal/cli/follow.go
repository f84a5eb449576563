package cli

import (
	"github.com/spf13/cobra"

	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/cli/runner"
)

func newFollow(a *console.App) *cobra.Command {
	p := pipeline.New(a)
	cmd := newSecondProcess(p, (*runner.Runner).Follow, &cobra.Command{
		Use:   "follow",
		Short: "Deliver a consumer that the host does not run",
		Long: `Follow delivers the log from its files to a destination of its own, whether the
host is alive or not. Its cursor is kept under --name, and holds the log back
like any other. With --config, SIGHUP reloads the file.

With --archive it runs on any machine, and keeps its cursor in the archive.`,
		Example: `  walrill follow --dir data --name lake --to file:lake.jsonl
  walrill follow --dir data --name nightly --to postgres://app@warehouse/shop --once
  walrill follow --archive s3://logs/shop --name search --to https://search.internal/events`,
	})
	p.OfferArchive(cmd)
	cmd.Flags().BoolVar(&p.Once, "once", false, "end when all that the log held at the start has been delivered")
	return groupFlags(cmd, "dir", "archive", "name", "to", "once")
}
