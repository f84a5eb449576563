package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/suggest"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/cli/config"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/conn/sqlitedb"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/sources/postgres"
	"github.com/walrill/walrill/sources/sqlite"
)

func newSource(a *console.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "source",
		GroupID: groupManage,
		Short:   "List, reload or remove sources",
		Example: `  walrill source list --dir data
  walrill source remove --dir data --source shop --from postgres://app@db/shop`,
	}
	cmd.AddCommand(
		newList(a, "source", "List the sources and their phases", sourceTable, func(s walrill.Stats) []walrill.SourceStats { return s.Sources }),
		newSourceReload(a),
		newSourceAccept(a),
		newSourceRemove(a),
	)
	return cmd
}

func newSourceReload(a *console.App) *cobra.Command {
	return onSource(a, &cobra.Command{
		Use:   "reload",
		Short: "Let a source reload the targets from a database that was replaced",
		Long: `A source stops when its URL reaches another server, a database that was created
again, or an earlier point of its history: the targets may hold the only good
copy. Reload says that the database is the right one. The source's next run then
empties its tables at every target, and fills them from that database.

The consent ends when the source has caught up. To copy tables again from a
database that is sound, use walrill snapshot.`,
		Example: `  walrill source reload --dir data --source shop`,
	}, func(dir *walrill.Dir, name string, running bool) (string, error) {
		if running {
			return "", fmt.Errorf("source %q is running; stop it first", name)
		}
		return "may reload its tables when it next runs", dir.AllowReload(name)
	})
}

func newSourceAccept(a *console.App) *cobra.Command {
	return onSource(a, &cobra.Command{
		Use:   "accept",
		Short: "Let a source go on with other excluded columns",
		Long: `A source stops when it is to exclude a column whose values it has logged, or to
capture one that it has left out. Accept has it take the patterns that it next
starts with. The log keeps what it holds until retention deletes it. For the
destinations, ask for a snapshot first, as the error says.`,
		Example: "  walrill source accept --dir data --source shop",
	}, func(dir *walrill.Dir, name string, _ bool) (string, error) {
		return "takes the excluded columns that it next starts with", dir.AcceptExclusions(name)
	})
}

// onSource completes a command that acts on one source and says what came of it.
func onSource(a *console.App, cmd *cobra.Command, act func(dir *walrill.Dir, name string, running bool) (string, error)) *cobra.Command {
	p := pipeline.New(a)
	var name string
	p.Offer(cmd, "dir")
	offerSource(p, cmd, &name, "the source's `name` (default the directory's one source)")
	cmd.RunE = func(*cobra.Command, []string) error {
		dir, stats, err := p.ReadDir()
		if err != nil {
			return err
		}
		if name, err = chooseSource(name, stats); err != nil {
			return err
		}
		outcome, err := act(dir, name, isRunning(stats, name))
		if err == nil {
			fmt.Fprintf(a.Stderr, "Source %q %s.\n", name, outcome)
		}
		return err
	}
	return cmd
}

// chooseSource returns the source of this name or, with none, the only one.
func chooseSource(name string, stats walrill.Stats) (string, error) {
	switch names := pipeline.SourceNames(stats.Sources); {
	case name == "" && len(names) == 0:
		return "", errors.New("the directory has no source; start one with walrill run --from")
	case name == "" && len(names) > 1:
		return "", console.Usagef("the directory has the sources %s; name one with --source", strings.Join(names, ", "))
	case name == "":
		return names[0], nil
	case !slices.Contains(names, name):
		return "", pipeline.NoSuch("source", name, names)
	}
	return name, nil
}

func newSourceRemove(a *console.App) *cobra.Command {
	p, from := pipeline.New(a), pipeline.NewSource()
	var keepSlot bool
	cmd := &cobra.Command{
		Use:   "remove",
		Short: "Forget a source, and drop what it made in its database",
		Long: `Remove forgets a source that is not running. Its changes stay in the log, and if
it runs again it starts anew.

PostgreSQL keeps WAL for a source until its replication slot is dropped. So
remove needs such a source's URL, by --from or in the config file. It drops the
slot, and the publication if Walrill made that. If the data directory is gone,
give only --from and --slot; walrill check lists the slots that have no reader.

A SQLite file is treated alike. Its slot is the outbox, which goes with its triggers.`,
		Example: `  walrill source remove --dir data --source shop --from postgres://app@db/shop
  walrill source remove --config walrill.yaml --source shop
  walrill source remove --from postgres://app@db/shop --slot walrill_shop_5d41402abc4b`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := describeRemoval(p, from); err != nil {
				return err
			}
			if from.Name == "" {
				return dropSlot(cmd.Context(), p, from, "")
			}
			return removeSource(cmd.Context(), p, from, keepSlot)
		},
	}
	p.Offer(cmd, "dir")
	offerSource(p, cmd, &from.Name, "the source's `name`")
	cmd.Flags().AddFlag(from.Naming.Lookup("from"))
	cmd.Flags().Var(from.Param("name", "slot"), "slot", "the replication slot or outbox (default the URL's, or the one that the source made)")
	cmd.Flags().BoolVar(&keepSlot, "keep-slot", false, "forget the source and leave its slot, as when the server is gone")
	cmd.MarkFlagsMutuallyExclusive("slot", "keep-slot")
	return cmd
}

// describeRemoval completes from with its URL, if a flag or the file gives one.
func describeRemoval(p *pipeline.Pipeline, from *pipeline.Source) error {
	file, err := p.ReadSettings()
	if err == nil {
		err = from.ExpandURL()
	}
	if err != nil {
		return err
	}
	if file != nil && from.URL == "" {
		if i := slices.IndexFunc(file.Sources, func(s config.Section) bool { return s.Name == from.Name }); i >= 0 {
			slot := from.Params["slot"]
			if err := from.Read(file, file.Sources[i]); err != nil {
				return console.Usage(err)
			}
			if slot != nil {
				from.Params["slot"] = slot
			}
		}
	}
	if from.URL != "" {
		opened := *from
		if endpoint.IsPath(from.URL) {
			opened.Params = nil // only to this command is an outbox a slot
		}
		if err := opened.Open(); err != nil {
			return console.Usage(err)
		}
		from.Bare = opened.Bare
	}
	switch {
	case from.URL == "" && from.Params.Has("slot"):
		return console.Usagef("--slot needs --from")
	case from.Name == "" && (p.Dir != "" || namedSlot(from) == ""):
		return console.Usagef("name the source with --dir and --source, or only its slot with --from and --slot")
	case from.Name != "" && p.Dir == "":
		return pipeline.ErrNoDir
	}
	return nil
}

// namedSlot returns the slot that the user has chosen for a source, or "".
func namedSlot(from *pipeline.Source) (slot string) {
	endpoint.Query(from.FullURL()).String("slot", &slot)
	return slot
}

func removeSource(ctx context.Context, p *pipeline.Pipeline, from *pipeline.Source, keepSlot bool) error {
	dir, stats, err := p.ReadDir()
	if err != nil {
		return err
	}
	source, known := pipeline.FindSourceStats(stats, from.Name)
	if !known {
		return pipeline.NoSuch("source", from.Name, pipeline.SourceNames(stats.Sources))
	}
	// A slot is idle during a snapshot, so the server would not refuse.
	if isRunning(stats, from.Name) {
		return fmt.Errorf("source %q is running; stop it first", from.Name)
	}
	// The slot goes first, so that a failure leaves the source to try again with.
	_, isPostgres := from.Bare.(*postgres.Source)
	copied := datadir.At(vfs.OS{}, p.Dir).RefuseCopy() // then the slot is the original's
	switch _, isSQLite := from.Bare.(*sqlite.Source); {
	case keepSlot:
	case copied != nil && (isPostgres || isSQLite || source.Slot != ""):
		err = copied
	case isSQLite && (source.Slot != "" || namedSlot(from) != ""):
		err = dropSlot(ctx, p, from, source.Slot)
	case sqlitedb.IsOutbox(source.Slot):
		err = fmt.Errorf("source %q has the outbox %s, which its triggers would fill for ever; give its file's URL with --from, so that they are dropped", from.Name, source.Slot)
	case isPostgres:
		err = dropSlot(ctx, p, from, cmp.Or(source.Slot, postgres.SlotName(stats.ID, from.Name)))
	case source.Slot != "":
		err = fmt.Errorf("source %q has the replication slot %s, which would hold WAL back for ever; give its database's URL with --from, so that the slot is dropped", from.Name, source.Slot)
	}
	if err != nil {
		return fmt.Errorf("%w\nTo forget the source and leave any slot as it is: %s", err, suggest.Command("source", "remove", "--dir", p.Dir, "--source", from.Name, "--keep-slot"))
	}
	if err := dir.RemoveSource(from.Name); err != nil {
		return err
	}
	fmt.Fprintf(p.Stderr, "Source %q is removed.\n", from.Name)
	if keepSlot && source.Slot != "" && copied == nil {
		harm := "Its slot still holds WAL back."
		if sqlitedb.IsOutbox(source.Slot) {
			harm = "Its outbox still takes every change."
		}
		fmt.Fprintf(p.Stderr, "%s To drop it, add --from and the database's URL to: %s\n", harm, suggest.Command("source", "remove", "--slot", source.Slot))
	}
	return nil
}

// dropSlot drops the slot that from names, or else the one called own.
func dropSlot(ctx context.Context, p *pipeline.Pipeline, from *pipeline.Source, own string) error {
	slot := cmp.Or(namedSlot(from), own)
	if file, ok := from.Bare.(*sqlite.Source); ok {
		return dropOutbox(ctx, p, file, slot)
	}
	dropped, err := postgres.New(postgres.Config{URL: from.FullURL(), Slot: slot}).Remove(ctx)
	for _, what := range dropped {
		fmt.Fprintf(p.Stderr, "Dropped %s.\n", what)
	}
	if err == nil && len(dropped) == 0 {
		// A wrong URL must not pass for a database that is clean.
		return fmt.Errorf("the database has no slot %s; check the URL, and if the source ran with slot=NAME give that as --slot", slot)
	}
	return err
}

func dropOutbox(ctx context.Context, p *pipeline.Pipeline, file *sqlite.Source, outbox string) error {
	removed, err := file.Remove(ctx, outbox)
	if err == nil && !removed {
		return fmt.Errorf("the file has no outbox %s; check the URL's path", outbox)
	} else if err == nil {
		fmt.Fprintf(p.Stderr, "Dropped the outbox %s and its triggers.\n", outbox)
	}
	return err
}

// isRunning reports whether a host is capturing from the source.
func isRunning(stats walrill.Stats, source string) bool {
	s, _ := pipeline.FindSourceStats(stats, source)
	return stats.HostAlive && !s.Phase.Ended()
}

// offerSource gives cmd the flag --source, which the shell completes.
func offerSource(p *pipeline.Pipeline, cmd *cobra.Command, name *string, usage string) {
	cmd.Flags().StringVar(name, "source", "", usage)
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("source", p.Complete(func(s walrill.Stats) []string { return pipeline.SourceNames(s.Sources) }))
}
