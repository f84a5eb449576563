package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
)

func newRestore(a *console.App) *cobra.Command {
	p := pipeline.New(a)
	var until option.Place
	cmd := &cobra.Command{
		Use:     "restore",
		GroupID: groupManage,
		Short:   "Make a data directory from an archive, as of a position or a time",
		Long: `Restore fills an empty directory with all that the archive keeps, up to a place.
It only reads the archive, so the writer may be running. The directory is a copy
to look at or to deliver from. It runs no source until its file COPY is deleted.

To go on after the loss of a machine, use walrill run --archive instead.`,
		Example: `  walrill restore --archive s3://logs/shop --dir copy
  walrill restore --archive s3://logs/shop --dir copy --until "2h ago"`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := p.Locate(); err != nil {
				return err
			}
			if !p.HasArchive() {
				return console.Usagef("name the archive with --archive, or in the config file")
			}
			if err := p.OpenArchive(); err != nil {
				return err
			}
			return restore(cmd.Context(), p, &until)
		},
	}
	p.Offer(cmd, "archive", "dir")
	cmd.Flags().Var(&until, "until", "stop there: "+option.PlaceHelp+" (default newest)")
	return cmd
}

func restore(ctx context.Context, p *pipeline.Pipeline, until *option.Place) (err error) {
	archive, end := p.Options.Archive, walrill.Newest
	if until.Given() {
		if end, err = until.Resolve(pipeline.ArchiveTimeline{Context: ctx, Archive: archive}); err != nil {
			return err
		}
	}
	if end, err = archive.Restore(ctx, p.Dir, end); err != nil {
		return err
	}
	_, err = fmt.Fprintf(p.Stdout, "Restored %s from %s, up to position %d.\n", p.Dir, archive.Bucket, end)
	return err
}
