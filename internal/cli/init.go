package cli

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/schema"
)

//go:embed starter.yaml
var starter string

func newInit(a *console.App) *cobra.Command {
	return &cobra.Command{
		Use:     "init [FILE]",
		GroupID: groupStart,
		Short:   "Write a commented config file to start from",
		Long: `Init writes a commented config file, walrill.yaml unless another is named, and
beside it the JSON Schema with which an editor completes and checks it. It
overwrites neither. The name - means standard output.`,
		Example: `  walrill init
  walrill init /etc/walrill/walrill.yaml`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			path := "walrill.yaml"
			if len(args) > 0 {
				path = args[0]
			}
			if path == "-" {
				_, err := fmt.Fprint(a.Stdout, starter)
				return err
			}
			// Private, because passwords tend to end up in it.
			if err := writeNew(path, []byte(starter), 0o600); errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists; name another file, or see the starter with walrill init -", path)
			} else if err != nil {
				return err
			}
			beside := filepath.Join(filepath.Dir(path), schema.FileName)
			if err := writeNew(beside, schema.Generate(a), 0o644); err == nil {
				fmt.Fprintf(a.Stderr, "Wrote %s, for your editor.\n", beside)
			} else if !errors.Is(err, fs.ErrExist) {
				return err
			}
			fmt.Fprintf(a.Stderr, "Wrote %[1]s. Edit it, then:\n  walrill check --config %[1]s\n  walrill run --config %[1]s\n", path)
			return nil
		},
	}
}

func writeNew(path string, text []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(text)
	return errors.Join(err, f.Close())
}
