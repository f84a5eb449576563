package main

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/config"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/postgres"
)

func newSource(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "source",
		GroupID: groupManage,
		Short:   "List or remove sources",
		Example: `  walrill source list --dir data
  walrill source remove --dir data --source shop --from postgres://app@db/shop`,
	}
	cmd.AddCommand(
		newList(a, "source", "List the sources and their phases", sourceTable, func(s walrill.Stats) []walrill.SourceStats { return s.Sources }),
		newSourceRemove(a),
	)
	return cmd
}

func newSourceRemove(a *app) *cobra.Command {
	p, from := newPipeline(a), newSourceSpec()
	cmd := &cobra.Command{
		Use:   "remove",
		Short: "Forget a source, and drop what it made in its database",
		Long: `Remove forgets a source that is not running. Its changes stay in the log, and if
it runs again it starts anew.

PostgreSQL keeps WAL for a source until its replication slot is dropped. Given
the source's URL, by --from or in the config file, remove drops the slot, and
the publication if Walrill made that. If the data directory is gone, give only
--from and --slot; walrill check lists the slots that have no reader.`,
		Example: `  walrill source remove --dir data --source shop --from postgres://app@db/shop
  walrill source remove --config walrill.yaml --source shop
  walrill source remove --from postgres://app@db/shop --slot walrill_shop_5d41402abc4b`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := p.describeRemoval(from); err != nil {
				return err
			}
			if from.name == "" {
				return p.dropSlot(cmd.Context(), from, "")
			}
			return p.removeSource(cmd.Context(), from)
		},
	}
	p.offer(cmd, "dir")
	p.offerSource(cmd, &from.name, "the source's `name`")
	cmd.Flags().AddFlag(from.naming.Lookup("from"))
	cmd.Flags().Var(from.param("name", "slot"), "slot", "the replication slot (default the URL's, or the one that the source made)")
	return cmd
}

// describeRemoval completes from with its URL, if a flag or the file gives one.
func (p *pipeline) describeRemoval(from *sourceSpec) error {
	file, err := p.readSettings()
	if err == nil {
		err = from.expandURL()
	}
	if err != nil {
		return err
	}
	if file != nil && from.url == "" {
		if i := slices.IndexFunc(file.Sources, func(s config.Section) bool { return s.Name == from.name }); i >= 0 {
			slot := from.params["slot"]
			if err := from.read(file, file.Sources[i]); err != nil {
				return usage(err)
			}
			if slot != nil {
				from.params["slot"] = slot
			}
		}
	}
	if from.url != "" {
		if err := from.open(); err != nil {
			return usage(err)
		}
	}
	switch {
	case from.url == "" && from.params.Has("slot"):
		return usagef("--slot needs --from")
	case from.name == "" && (p.dir != "" || namedSlot(from) == ""):
		return usagef("name the source with --dir and --source, or only its slot with --from and --slot")
	case from.name != "" && p.dir == "":
		return errNoDir
	}
	return nil
}

// namedSlot returns the slot that the user has chosen for a source, or "".
func namedSlot(from *sourceSpec) string {
	query, _ := queryOf(from.fullURL())
	values, _ := url.ParseQuery(query) // the source has accepted it
	if slots := values["slot"]; len(slots) > 0 {
		return slots[len(slots)-1]
	}
	return ""
}

func (p *pipeline) removeSource(ctx context.Context, from *sourceSpec) error {
	dir, stats, err := p.readDir()
	if err != nil {
		return err
	}
	if _, known := findSourceStats(stats, from.name); !known {
		return noSuch("source", from.name, sourceNames(stats.Sources))
	}
	// A slot is idle during a snapshot, so the server would not refuse.
	if isRunning(stats, from.name) {
		return fmt.Errorf("source %q is running; stop it first", from.name)
	}
	// The slot goes first, so that a failure leaves the source to try again with.
	slot := postgres.SlotName(stats.ID, from.name)
	if _, ok := from.bare.(*postgres.Source); ok {
		if err := p.dropSlot(ctx, from, slot); err != nil {
			return fmt.Errorf("%w\nTo forget the source all the same, give only --dir and --source", err)
		}
	}
	if err := dir.RemoveSource(from.name); err != nil {
		return err
	}
	fmt.Fprintf(p.stderr, "Source %q is removed.\n", from.name)
	if from.url == "" {
		fmt.Fprintf(p.stderr, "If it read PostgreSQL, its slot still holds WAL back. Drop it with:\n  walrill source remove --from URL --slot %s\n", slot)
	}
	return nil
}

// dropSlot drops the slot that from names, or else the one called own.
func (p *pipeline) dropSlot(ctx context.Context, from *sourceSpec, own string) error {
	slot := cmp.Or(namedSlot(from), own)
	dropped, err := postgres.New(postgres.Config{URL: from.fullURL(), Slot: slot}).Remove(ctx)
	for _, what := range dropped {
		fmt.Fprintf(p.stderr, "Dropped %s.\n", what)
	}
	if err == nil && len(dropped) == 0 {
		// A wrong URL must not pass for a database that is clean.
		return fmt.Errorf("the database has no slot %s; check the URL, and if the source ran with slot=NAME give that as --slot", slot)
	}
	return err
}

// isRunning reports whether a host is capturing from the source.
func isRunning(stats walrill.Stats, source string) bool {
	s, _ := findSourceStats(stats, source)
	return stats.HostAlive && !slices.Contains([]sources.Phase{sources.PhaseStopped, sources.PhaseFailed, sources.PhaseFinished}, s.Phase)
}

// offerSource gives cmd the flag --source, which the shell completes.
func (p *pipeline) offerSource(cmd *cobra.Command, name *string, usage string) {
	cmd.Flags().StringVar(name, "source", "", usage)
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("source", p.complete(func(s walrill.Stats) []string { return sourceNames(s.Sources) }))
}
