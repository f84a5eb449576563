package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/base/suggest"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/jobs/cutover"
	"github.com/walrill/walrill/sources"
)

type cutoverCommand struct {
	*pipeline.Pipeline
	options            cutover.Options
	dryRun, skipVerify bool
}

func newCutover(a *console.App) *cobra.Command {
	c := &cutoverCommand{Pipeline: pipeline.New(a), options: cutover.Options{Quiet: time.Second, Out: a.Stdout}}
	from, to := pipeline.NewSource(), pipeline.NewConsumer()
	cmd := &cobra.Command{
		Use:     "cutover",
		GroupID: groupDeliver,
		Short:   "Finish a move, and hand a PostgreSQL target to the applications",
		Long: `Cutover waits until the target has caught up, refuses if the source still takes
writes, and verifies. Then, in one transaction, it makes the foreign keys, the
triggers and the rest of the schema, and sets the sequences. From then on no
consumer writes those tables. After a failure it can be run again.

Give it what run was given. If run is not running, cutover does its work for
as long as it takes. From PostgreSQL it needs pg_dump. From MySQL it sets
identities, defaults and foreign keys, and lists what it cannot carry over.`,
		Example: `  walrill cutover --dir data --from postgres://app@old/shop --to postgres://app@new/shop --dry-run
  walrill cutover --config walrill.yaml`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.Describe(from, to); err != nil {
				return err
			}
			return c.run(cmd.Context())
		},
	}
	from.Naming.StringVar(&from.Name, "source", "", "the source's `name` (default the directory's one source)")
	to.Naming.StringVar(&to.Name, "name", "", "the consumer's `name` (default the one that writes the target)")
	c.Offer(cmd, "dir")
	f := cmd.Flags()
	f.AddFlagSet(from.Naming)
	f.AddFlag(to.Naming.Lookup("to"))
	f.AddFlag(to.Naming.Lookup("name"))
	f.BoolVar(&c.dryRun, "dry-run", false, "print the plan as SQL, and change nothing")
	f.BoolVar(&c.skipVerify, "skip-verify", false, "do not compare the rows, as when walrill verify has just done so")
	f.Var(option.Duration(&c.options.Quiet), "quiet-for", "how long the source must go without a write (default 1s)")
	f.BoolVar(&c.options.NoOwner, "no-owner", false, "leave all to the user of --to, and go on if a grant fails")
	f.StringVar(&c.options.PGDump, "pg-dump", "", "the `path` of pg_dump (default the one in PATH)")
	f.AddFlagSet(c.Settings)
	f.AddFlagSet(from.Options)
	f.AddFlagSet(to.Options)
	option.Naming.Put(f, "source", "name")
	return groupFlags(cmd, "dir", "from", "to", "config", "dry-run")
}

func isPostgres(rawURL string) bool { return strings.HasPrefix(endpoint.Scheme(rawURL), "postgres") }

func isMySQL(rawURL string) bool {
	return endpoint.Scheme(rawURL) == "mysql" || endpoint.Scheme(rawURL) == "mariadb"
}

func (c *cutoverCommand) run(ctx context.Context) error {
	if len(c.Consumers) == 1 && isMySQL(c.Consumers[0].URL) {
		return console.Usagef("--to: a cutover hands over only a PostgreSQL target. For this one, stop the applications, and let walrill run --once and walrill verify succeed; " +
			`"Moving to MySQL" in docs/destinations/mysql-target.md has all steps`)
	}
	const byHand = "\nTo finish a move between other databases, stop the source's writers, and run walrill run --once and walrill verify"
	if len(c.Sources) != 1 || len(c.Consumers) != 1 || !isPostgres(c.Consumers[0].URL) {
		return console.Usagef("a cutover is from one source to one PostgreSQL destination; name them with --from and --to" + byHand)
	}
	from, to, o := c.Sources[0], c.Consumers[0], &c.options
	dir, stats, err := c.ReadDir()
	if err != nil {
		return err
	}
	if from.Name, err = chooseSource(from.Name, stats); err != nil {
		return err
	}
	v, err := c.verification(from, to)
	if err != nil {
		return console.Usage(err)
	}
	if o.Outliner, _ = v.from.Bare.(cutover.Outliner); o.Outliner == nil && !isPostgres(from.URL) {
		return console.Usagef("--from: a cutover is from PostgreSQL, MySQL or MariaDB, and not from %s"+byHand, params.Redact(from.URL))
	}
	o.From, o.To, o.Log, o.Source = from.URL, v.to.URL, stats.ID, from.Name
	o.Renamed = func(table string) string {
		_, names, _ := v.renamed(ctx, []sources.Table{{Name: table}}) // a mistake in the option stops run as well
		return cmp.Or(names[table], table)
	}
	if c.dryRun {
		return cutover.Plan(ctx, *o)
	}
	if !c.skipVerify {
		o.Verify = v.run
	}
	r := &replication{Pipeline: c.Pipeline, dir: dir, source: from.Name}
	o.Replication = r
	err = cutover.Run(ctx, *o)
	if r.stop(); err != nil {
		return err
	}
	remove := []string{"source", "remove", "--dir", c.Dir, "--source", from.Name}
	if isPostgres(from.URL) {
		remove = append(remove, "--from", "URL")
	}
	_, err = fmt.Fprintf(c.Stdout, `
Next:
  1. Stop walrill run, if it is running. It writes the target no more.
  2. Let the source go, with its URL where one is needed: %s
  3. When nothing that was parked is needed, drop the schema walrill on the target, and delete the data directory.
`, suggest.Command(remove...))
	return err
}

// verification returns one with a source of its own, since run's may be at work meanwhile.
func (c *cutoverCommand) verification(from *pipeline.Source, to *pipeline.Consumer) (*verification, error) {
	v, source := newVerification(c.App), *from
	v.from, v.to.URL, v.wait = &source, to.FullURL(), 0
	renames, ok := to.Options.Lookup("rename-tables").Value.(option.ListValue)
	if own, same := v.renaming.Lookup("rename-tables").Value.(option.ListValue); ok && same {
		*own.To = *renames.To
	}
	return v, v.from.Open()
}
