package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/postgres"
)

func newSlot(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "slot",
		GroupID: groupManage,
		Short:   "Clean up after a PostgreSQL source",
		Example: "  walrill slot remove --dir data --from postgres://app@db/shop",
	}
	cmd.AddCommand(newSlotRemove(a))
	return cmd
}

func newSlotRemove(a *app) *cobra.Command {
	p, from := newPipeline(a), newSourceSpec()
	var source, slot string
	cmd := &cobra.Command{
		Use:   "remove",
		Short: "Drop a source's replication slot and publication",
		Long: `Remove drops a stopped source's replication slot, so that the server no longer
keeps WAL for it, and its publication if Walrill made that. If the source runs
again, it has lost its history.

The slot's name comes from the data directory. If that is gone, walrill check
lists the slots that have no reader; name one with --slot.`,
		Example: `  walrill slot remove --dir data --from postgres://app@db/shop
  walrill slot remove --slot walrill_shop_5d41402abc4b --from postgres://app@db/shop`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := from.expandURL(); err != nil {
				return err
			}
			config := postgres.Config{URL: from.url, Slot: slot}
			if err := config.Validate(); err != nil {
				return usage(err)
			}
			if u, _ := parseURL(from.url); slot == "" && u.Query().Get("slot") == "" {
				dir, err := p.openDir()
				if err != nil {
					return fmt.Errorf("%w; or name the slot with --slot", err)
				}
				if config.Slot, err = defaultSlot(dir, source, from.url); err != nil {
					return err
				}
			}
			dropped, err := postgres.New(config).Remove(cmd.Context())
			for _, what := range dropped {
				fmt.Fprintf(a.stderr, "Dropped %s.\n", what)
			}
			if err == nil && dropped == nil {
				fmt.Fprintln(a.stderr, "The database has no such slot or publication. If the source ran with slot=NAME, pass that as --slot.")
			}
			return err
		},
	}
	p.offer(cmd, "dir")
	cmd.Flags().AddFlag(from.naming.Lookup("from"))
	_ = cmd.MarkFlagRequired("from") // fails only for a flag that does not exist
	cmd.Flags().StringVar(&source, "source", "", "the source's `name` (default the directory's one source)")
	cmd.Flags().StringVar(&slot, "slot", "", "the slot's `name` (default the one that the directory's source made)")
	return cmd
}

// defaultSlot returns the name that a stopped source gave its slot.
func defaultSlot(dir *walrill.Dir, source, rawURL string) (string, error) {
	stats, err := dir.Stats()
	if err == nil && source == "" {
		source, err = defaultSourceName(rawURL, stats.Sources)
	}
	if err != nil {
		return "", err
	}
	s, known := findSourceStats(stats, source)
	if !known {
		return "", noSuch("source", source, sourceNames(stats.Sources))
	}
	// The slot is idle during a snapshot, so the server would not refuse.
	if stats.HostAlive && !slices.Contains([]sources.Phase{sources.PhaseStopped, sources.PhaseFailed, sources.PhaseFinished}, s.Phase) {
		return "", errors.New("source " + source + " is running; stop it first")
	}
	return postgres.SlotName(stats.ID, source), nil
}
