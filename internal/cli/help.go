package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/walrill/walrill/internal/cli/option"
)

// groupFlags has a long command's help list its flags under their headings,
// after those that a beginner needs, which are named here.
func groupFlags(cmd *cobra.Command, first ...string) *cobra.Command {
	option.First.Put(cmd.Flags(), first...)
	cmd.SetUsageFunc(func(cmd *cobra.Command) error {
		var text strings.Builder
		fmt.Fprintf(&text, "Usage:\n  %s\n\nExamples:\n%s\n", cmd.UseLine(), cmd.Example)
		parts := map[option.Heading]*pflag.FlagSet{}
		for _, heading := range option.Headings() {
			parts[heading] = option.NewSet()
		}
		for _, name := range first {
			parts[option.First].AddFlag(cmd.Flags().Lookup(name))
		}
		global := option.NewSet()
		global.AddFlagSet(cmd.InheritedFlags())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if heading := option.HeadingOf(f); f.Name == "help" {
				global.AddFlag(f)
			} else if heading != option.First {
				parts[heading].AddFlag(f)
			}
		})
		for _, heading := range option.Headings() {
			if part := parts[heading]; part.HasAvailableFlags() {
				fmt.Fprintf(&text, "\n%s:\n%s", heading, part.FlagUsages())
			}
		}
		_, err := fmt.Fprintf(cmd.OutOrStderr(), "%s\nGlobal Flags:\n%s", &text, global.FlagUsages())
		return err
	})
	return cmd
}
