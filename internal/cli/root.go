package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/walrill/walrill/internal/base/printable"
	"github.com/walrill/walrill/internal/base/suggest"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// The headings of the help, for a command's GroupID.
const (
	groupStart   = "start"
	groupDeliver = "deliver"
	groupInspect = "inspect"
	groupManage  = "manage"
)

// execute runs a command line and returns its exit status.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer, more ...endpoint.DestinationKind) int {
	a := console.New(stdout, stderr)
	a.Destinations = slices.Concat(a.Destinations, more)
	root := newRoot(a)
	root.SetArgs(append([]string{}, args...)) // given nil, cobra would read os.Args
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil || endpoint.IsClosedPipe(err, stdout) {
		return 0
	}
	text := endpoint.HideSecrets(err.Error(), args)
	if a.LogFormat == "json" {
		a.Logger().Error(text)
	} else {
		fmt.Fprintln(stderr, "walrill:", printable.Text(text))
	}
	// What cobra rejects never reaches a command, and so is not marked.
	if _, ran := errors.AsType[failure](err); !ran {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return exitUsage
	}
	if _, wrong := errors.AsType[console.UsageError](err); wrong {
		return exitUsage
	}
	return exitFailure
}

func newRoot(a *console.App) *cobra.Command {
	root := &cobra.Command{
		Use:   "walrill",
		Short: "Capture a database's changes into a local log, and deliver them",
		Example: `  walrill demo
  walrill run --dir data --from postgres://app@db/shop --to file:shop.jsonl
  walrill status --dir data`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(a.Stdout)
	root.SetErr(a.Stderr)
	root.SetVersionTemplate("walrill {{.Version}}\n")
	root.SetFlagErrorFunc(suggestFlag)
	root.PersistentFlags().AddFlagSet(a.LogFlags)
	root.AddGroup(
		&cobra.Group{ID: groupStart, Title: "Get started:"},
		&cobra.Group{ID: groupDeliver, Title: "Capture and deliver:"},
		&cobra.Group{ID: groupInspect, Title: "Look:"},
		&cobra.Group{ID: groupManage, Title: "Manage:"},
	)
	for _, cmd := range []*cobra.Command{
		newDemo(a), newInit(a), newConfigSchema(a), newImport(a), newCheck(a),
		newRun(a), newBackup(a), newFollow(a), newApply(a), newCutover(a),
		newStatus(a), newTail(a), newVerify(a),
		newSource(a), newConsumer(a), newOnline(a), newSnapshot(a), newDeadLetters(a), newLog(a), newRestore(a),
		newVersion(a),
	} {
		root.AddCommand(finish(cmd))
	}
	return root
}

// finish gives a command and those below it the behaviour that all share.
func finish(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().SortFlags = false
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	if cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if c, ok := f.Value.(interface{ Choices() []string }); ok {
			// This fails only if the command has a completion of its own.
			_ = cmd.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(c.Choices(), cobra.ShellCompDirectiveNoFileComp))
		}
	})
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			if err := run(cmd, args); err != nil {
				return failure{err}
			}
			return nil
		}
	} else {
		// Left alone, cobra answers a mistyped subcommand with help and status 0.
		cmd.RunE = func(cmd *cobra.Command, _ []string) error {
			var names []string
			for _, sub := range cmd.Commands() {
				names = append(names, sub.Name())
			}
			return fmt.Errorf("%s needs one of: %s", cmd.Name(), strings.Join(names, ", "))
		}
	}
	for _, sub := range cmd.Commands() {
		finish(sub)
	}
	return cmd
}

func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	word := unknown.GetSpecifiedName()
	if short := unknown.GetSpecifiedShortnames(); short != "" { // as in -dir
		word, _, _ = strings.Cut(short, "=")
		err = fmt.Errorf("unknown flag: -%s", word)
	}
	if near := suggest.Nearest(word, names); near != "" {
		return fmt.Errorf("%w; did you mean --%s?", err, near)
	}
	return err
}

// A failure is an error that a command returned.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }
