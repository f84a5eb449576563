package cli

import (
	"github.com/spf13/cobra"

	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/schema"
)

func newConfigSchema(a *console.App) *cobra.Command {
	return &cobra.Command{
		Use:     "config-schema",
		GroupID: groupStart,
		Short:   "Print the JSON Schema of the config file, for editors",
		Long: `Config-schema prints a JSON Schema with every key that this build takes. An editor
completes and checks a config file whose first line is:

  # yaml-language-server: $schema=` + schema.FileName + `

Init writes both. After an upgrade, write the schema anew.`,
		Example: "  walrill config-schema > " + schema.FileName,
		RunE: func(*cobra.Command, []string) error {
			_, err := a.Stdout.Write(schema.Generate(a))
			return err
		},
	}
}
