package main

import (
	"github.com/spf13/cobra"

	"github.com/walrill/walrill"
)

func newOnline(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "online",
		GroupID: groupManage,
		Short:   "Move a consumer's delivery out of the host, and back",
		Example: `  walrill online stop --dir data --name search
  walrill online start --dir data --name search`,
	}
	cmd.AddCommand(
		onConsumer(a, &cobra.Command{
			Use:   "stop",
			Short: "Have the host stop delivering a consumer",
			Long: `Stop has the host let go of a consumer after the batch in flight. A backup process
takes over if there is one; otherwise its events wait in the log. The stop
holds across restarts, until walrill online start.`,
			Example: "  walrill online stop --dir data --name search",
		}, new(false), func(dir *walrill.Dir, name string) (string, error) {
			return "is left to a backup process, until walrill online start", dir.StopOnline(name)
		}),
		onConsumer(a, &cobra.Command{
			Use:     "start",
			Short:   "Have the host deliver a consumer again",
			Example: "  walrill online start --dir data --name search",
		}, new(false), func(dir *walrill.Dir, name string) (string, error) {
			return "goes back to the host", dir.StartOnline(name)
		}),
	)
	return cmd
}
