package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/deadletter"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/codec/wrapping"
	"github.com/walrill/walrill/sources"
)

func newDeadLetters(a *console.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "dead-letters",
		GroupID: groupManage,
		Short:   "List, retry or discard the events that were set aside",
		Example: `  walrill dead-letters list --dir data
  walrill dead-letters retry --config walrill.yaml`,
	}
	cmd.AddCommand(newLettersList(a), newLettersRetry(a), newLettersDiscard(a))
	return cmd
}

// A letterChoice is the flags that pick letters.
type letterChoice struct {
	*pipeline.Pipeline
	name      string
	positions []event.Position
}

func chooseLetters(a *console.App, cmd *cobra.Command) *letterChoice {
	c := &letterChoice{Pipeline: pipeline.New(a)}
	c.Offer(cmd, "dir")
	cmd.Flags().StringVar(&c.name, "name", "", "the consumer's `name`")
	cmd.Flags().Var(option.Parser("list", c.addPositions), "positions", "only the letters at these positions")
	return c
}

func (c *letterChoice) addPositions(text string) error {
	items := sources.ParseTables(text)
	for _, item := range items {
		p, err := strconv.ParseUint(item, 10, 64)
		if err != nil {
			return fmt.Errorf("%q is not a position", item)
		}
		c.positions = append(c.positions, event.Position(p))
	}
	if len(items) == 0 {
		return errors.New("it is empty")
	}
	return nil
}

// each visits the chosen letters. One that cannot be read does not hide the rest.
func (c *letterChoice) each(visit func(name string, l deadletter.Letter) error) error {
	_, stats, err := c.ReadDir()
	if err != nil {
		return err
	}
	// A consumer that was removed may have left letters.
	names := pipeline.ConsumerNames(stats.Consumers)
	boxes, err := os.ReadDir(filepath.Join(c.Dir, pipeline.BoxesDir))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	for _, box := range boxes {
		names = append(names, box.Name())
	}
	slices.Sort(names)
	if names = slices.Compact(names); c.name != "" {
		if !slices.Contains(names, c.name) {
			return pipeline.NoSuch("consumer", c.name, names)
		}
		names = []string{c.name}
	}
	var unread error
	for _, name := range names {
		for l, err := range pipeline.BoxOf(c.Dir, name).All() {
			if unread = errors.Join(unread, err); err != nil || len(c.positions) > 0 && !slices.Contains(c.positions, l.Event.Position) {
				continue
			}
			if err := visit(name, l); err != nil {
				return err
			}
		}
	}
	return unread
}

// A listedLetter is a line of "dead-letters list --json".
type listedLetter struct {
	Consumer string          `json:"consumer"`
	Time     time.Time       `json:"time"`
	Attempts int             `json:"attempts"`
	Error    string          `json:"error"`
	Obsolete bool            `json:"obsolete,omitempty"`
	Event    json.RawMessage `json:"event"`
}

func newLettersList(a *console.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the dead letters, with their errors",
		Example: "  walrill dead-letters list --dir data --name search --json",
	}
	c := chooseLetters(a, cmd)
	asJSON := cmd.Flags().Bool("json", false, "print a line of JSON for each, with the whole event")
	cmd.RunE = func(*cobra.Command, []string) error {
		if *asJSON {
			return c.each(func(name string, l deadletter.Letter) error {
				line, _ := consumer.JSON{}.AppendEvent(nil, &l.Event) // never fails
				return json.NewEncoder(a.Stdout).Encode(listedLetter{name, l.Time.UTC(), l.Attempts, l.Error, l.Obsolete, line})
			})
		}
		rows := [][]string{{"CONSUMER", "POSITION", "OP", "TABLE", "KEY", "FAILED", "ERROR"}}
		err := c.each(func(name string, l deadletter.Letter) error {
			e := l.Event
			if l.Obsolete {
				l.Error = "obsolete, as its row has changed since; was: " + l.Error
			}
			rows = append(rows, []string{
				name, fmt.Sprint(e.Position), e.Op.String(), e.Table, console.Shorten(string(e.Key), 60),
				l.Time.UTC().Format(time.RFC3339), l.Error,
			})
			return nil
		})
		if len(rows) > 1 {
			return errors.Join(console.WriteTable(a.Stdout, rows), err)
		}
		if err == nil {
			fmt.Fprintln(a.Stderr, "There are no dead letters.")
		}
		return err
	}
	return cmd
}

func newLettersDiscard(a *console.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "discard",
		Short:   "Give up dead letters for good",
		Example: "  walrill dead-letters discard --dir data --name search --positions 4096",
	}
	c := chooseLetters(a, cmd)
	all := cmd.Flags().Bool("all", false, "discard all of the consumer's")
	_ = cmd.MarkFlagRequired("name") // fails only for a flag that does not exist
	cmd.RunE = func(*cobra.Command, []string) error {
		if c.name == "" || *all == (len(c.positions) > 0) {
			return console.Usagef("give --name, and either --positions or --all")
		}
		var n int64
		err := c.each(func(name string, l deadletter.Letter) error { n++; return pipeline.BoxOf(c.Dir, name).Remove(l) })
		if err == nil && n == 0 && !*all {
			return fmt.Errorf("consumer %q has no dead letter there", c.name)
		} else if err == nil {
			fmt.Fprintf(a.Stderr, "Discarded %s.\n", console.Count(n, "dead letter"))
		}
		return err
	}
	return cmd
}

func newLettersRetry(a *console.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry",
		Short: "Deliver dead letters again",
		Long: `Retry delivers dead letters, oldest first, and removes those that succeed. The
consumer may keep running. Give the same --to and --name as its own, or its
config file. It exits 1 if any letter fails again.

A letter never undoes a later change. One that such a change has made obsolete is
removed unsent, and the letters of one row are delivered in order or not at all.`,
		Example: `  walrill dead-letters retry --dir data --name search --to https://search.example/hook
  walrill dead-letters retry --config walrill.yaml --positions 4096`,
	}
	c, to := chooseLetters(a, cmd), pipeline.NewDestination()
	to.Naming.Lookup("to").DefValue = ""
	cmd.Flags().AddFlagSet(to.Naming)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if c.ConfigPath == "" && !cmd.Flags().Changed("to") {
			return console.Usagef("say where the letters go, with --to or --config")
		}
		to.Name = c.name
		if err := c.DescribeConsumers(to); err != nil {
			return err
		}
		if _, err := walrill.OpenDir(c.Dir); err != nil {
			return err
		}
		if err := recognizeTargets(cmd.Context(), c.Pipeline); err != nil {
			return err
		}
		var errs []error
		for _, spec := range c.Consumers {
			errs = append(errs, c.retry(cmd.Context(), spec))
		}
		return errors.Join(errs...)
	}
	return cmd
}

func (c *letterChoice) retry(ctx context.Context, spec *pipeline.Consumer) (err error) {
	kind, err := c.Destinations.Find(spec.URL)
	if err != nil {
		return console.Usage(spec.Blame(err))
	}
	t := endpoint.Target{URL: spec.FullURL(), Dir: c.Dir, Stdout: c.Stdout, Logger: c.Logger()}
	t.Name = cmp.Or(spec.Name, endpoint.DefaultConsumerName(t.URL, kind))
	stale, err := c.review(ctx, t.Name)
	if err != nil {
		return err
	}
	chosen, n, obsolete := letterChoice{c.Pipeline, t.Name, c.positions}, 0, 0
	err = chosen.each(func(_ string, l deadletter.Letter) error {
		if n++; l.Obsolete {
			obsolete++
		}
		return nil
	})
	if n == 0 {
		if err == nil {
			fmt.Fprintf(c.Stderr, "Consumer %q has no dead letters to retry.\n", t.Name)
		}
		return err
	}
	// A letter has passed the other wrappers already.
	destination, err := endpoint.OpenForRetry(kind, t)
	if err != nil {
		return console.Usage(spec.Blame(err))
	}
	defer func() { err = errors.Join(err, pipeline.CloseConsumer(destination)) }()
	delivered, failed, err := pipeline.BoxOf(c.Dir, t.Name).Retry(ctx, destination, c.positions...)
	fmt.Fprintf(c.Stderr, "Consumer %q: delivered %s.\n", t.Name, console.Count(int64(delivered), "dead letter"))
	if err == nil && obsolete > 0 {
		fmt.Fprintf(c.Stderr, "Consumer %q: removed %s that later changes had made obsolete.\n", t.Name, console.Count(int64(obsolete), "dead letter"))
	}
	if err == nil && failed > 0 {
		err = fmt.Errorf("consumer %q: %s failed again; see walrill dead-letters list", t.Name, console.Count(int64(failed), "dead letter"))
	}
	if reload := stale.Reload(c.Dir); err != nil && reload != "" {
		return fmt.Errorf("%w\nSome are from an earlier release, and might undo later changes. To have the rows sent again in their place:\n%s", err, strings.TrimSuffix(reload, " && "))
	}
	return err
}

// review holds a consumer's letters of an earlier release against the log, and
// returns the tables of those that cannot be retried.
func (c *letterChoice) review(ctx context.Context, name string) (wrapping.Tables, error) {
	dir, err := walrill.OpenDir(c.Dir)
	if err != nil || pipeline.CheckName(name) != nil {
		return nil, err
	}
	stale, err := pipeline.BoxOf(c.Dir, name).Review(ctx, dir.Replay)
	tables := wrapping.Tables{}
	for _, l := range stale {
		tables[l.Event.Source] = nil // a letter may have its table under another name than the source
	}
	return tables, err
}
