package pipeline

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/cli/config"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/jobs/health"
)

// oncePatience is how long --once waits without progress, unless told otherwise.
const oncePatience = 5 * time.Minute

var ErrNoDir = console.Usagef("name the data directory with --dir, or a config file with --config")

// A Pipeline is a data directory with its sources and consumers, as the flags
// or a config file describe them.
type Pipeline struct {
	*console.App
	ConfigPath string
	Once       bool

	// Settings are the config file's top-level keys. A command offers those
	// that it uses as flags, and a flag wins over the file.
	Settings     *pflag.FlagSet
	Dir          string
	Listen       string
	Durability   string
	Options      walrill.Options
	retryFor     *time.Duration // nil if not given
	DrainTimeout time.Duration
	StuckAfter   time.Duration
	archive      archiveURL
	Standby      bool

	// FromArchive says that the command reads the archive, and has no directory.
	FromArchive bool

	Sources   []*Source
	Consumers []*Consumer

	reading reading
}

func New(a *console.App) *Pipeline {
	p := &Pipeline{App: a, Settings: option.NewSet(), Durability: "fsync", DrainTimeout: 30 * time.Second, StuckAfter: health.StuckAfter}
	f := p.Settings
	f.StringVar(&p.Dir, "dir", "", "the data `directory`")
	f.Var(option.Parsed("address", listenAddress, func(s string) { p.Listen = s }), "listen", "serve metrics, health checks and the status page; a bare port means loopback")
	f.Var(retryFor(&p.retryFor), "retry-for", "give up on a source or consumer after this long without progress; 0 is never (default never; 5m with --once)")
	f.Var(option.Duration(&p.DrainTimeout), "drain-timeout", "how long consumers may take to catch up after SIGTERM (default 30s)")
	f.Var(option.Duration(&p.StuckAfter), "stuck-after", "how long a consumer may stand still before it counts as stuck (default 1m)")
	option.Failures.Put(f, "retry-for")
	option.Process.Put(f, "listen", "drain-timeout", "stuck-after")

	f.Var(option.Choice(&p.Durability, "fsync", "log_only"), "durability", "when an append counts as done: on disk, or in the page cache")
	f.Var(option.Size(&p.Options.SegmentSize), "segment-size", "the size of the log's files (default 64MiB)")
	f.Var(option.Size(&p.Options.OnlineBuffer), "online-buffer", "how far an ONLINE consumer may fall behind (default 640MiB)")
	f.Var(option.Size(&p.Options.MaxDiskBytes), "max-disk-bytes", "pause the sources when the log is this large (default no cap)")
	f.Var(option.Parsed("size", parseRetained, func(n int64) { p.Options.RetainBytes = n }), "retain-bytes", "how much to keep, for replay, of what all have read (default 1GiB)")
	f.Var(option.Duration(&p.Options.RetainFor), "retain-for", "also keep all that is younger than this")
	option.Storage.Gather(f)
	p.defineArchive(f)

	f.AddFlagSet(a.LogFlags)
	return p
}

func retryFor(to **time.Duration) pflag.Value {
	return option.Parsed("time", params.ParseDuration, func(d time.Duration) { *to = &d })
}

// parseRetained reads 0 as it is meant. In Options, 0 stands for the default.
func parseRetained(text string) (int64, error) {
	n, err := params.ParseSize(text)
	if err == nil && n == 0 {
		return -1, nil
	}
	return n, err
}

// Offer gives cmd the flag --config and the named settings.
func (p *Pipeline) Offer(cmd *cobra.Command, settings ...string) {
	cmd.Flags().StringVarP(&p.ConfigPath, "config", "c", "", "read the settings from this YAML `file`")
	_ = cmd.MarkFlagFilename("config", "yaml", "yml") // fails only for a flag that does not exist
	option.Process.Put(cmd.Flags(), "config")
	for _, name := range settings {
		cmd.Flags().AddFlag(p.Settings.Lookup(name))
	}
	_ = cmd.MarkFlagDirname("dir") // not every command has it
}

// ReadSettings reads the config file's top level. It returns nil if there is no file.
func (p *Pipeline) ReadSettings() (*config.File, error) {
	if p.ConfigPath == "" {
		return nil, nil
	}
	file, err := config.Load(p.ConfigPath)
	if err != nil {
		return nil, console.Usage(err)
	}
	if p.reading.flags == nil {
		p.reading.flags = map[string]string{}
		p.Settings.VisitAll(func(f *pflag.Flag) {
			if f.Changed {
				p.reading.flags[f.Name] = f.Value.String()
			}
		})
	}
	for _, key := range file.Settings {
		switch flag := option.LookupKey(p.Settings, key); {
		case flag == nil:
			err = errors.Join(err, key.Unknown(append(option.KeyNames(p.Settings), "sources", "consumers")))
		case !flag.Changed && flag.Value == &p.archive:
			flag.Changed = true
			p.archive.read(file, key)
		case !flag.Changed:
			err = errors.Join(err, option.SetFlag(flag, key))
		}
	}
	return file, console.Usage(err)
}

// Locate is readSettings for a command that needs the data directory.
func (p *Pipeline) Locate() (*config.File, error) {
	file, err := p.ReadSettings()
	switch p.chooseLog(); {
	case err != nil || p.Dir != "" || p.FromArchive:
		return file, err
	case file != nil:
		return nil, console.Usagef("%s: the key dir is missing; add a line such as: dir: ./data", file.Path)
	}
	return nil, ErrNoDir
}

// OpenDir opens an existing data directory, whether or not its host is alive.
func (p *Pipeline) OpenDir() (*walrill.Dir, error) {
	if _, err := p.Locate(); err != nil {
		return nil, err
	}
	return walrill.OpenDir(p.Dir)
}

// ReadDir is openDir, with the directory's stats.
func (p *Pipeline) ReadDir() (*walrill.Dir, walrill.Stats, error) {
	dir, err := p.OpenDir()
	if err != nil {
		return nil, walrill.Stats{}, err
	}
	stats, err := dir.Stats()
	return dir, stats, err
}

// Patience returns how long to go on without progress, or 0 for ever. own is
// what was set for the one source or consumer.
func (p *Pipeline) Patience(own *time.Duration) time.Duration {
	switch {
	case own != nil:
		return *own
	case p.retryFor != nil:
		return *p.retryFor
	case p.Once:
		return oncePatience
	}
	return 0
}

// Open makes every source and consumer, without I/O, and reports all their
// mistakes at once. The caller calls close in any case.
func (p *Pipeline) Open() error {
	var errs []error
	local := p.Options
	local.Archive = walrill.Archive{} // which is for OpenArchive
	if err := local.Validate(); err != nil {
		errs = append(errs, errors.New(strings.NewReplacer("SegmentSize", "segment_size", "MaxDiskBytes", "max_disk_bytes").Replace(err.Error())))
	}
	for _, s := range p.Sources {
		s.Fingerprint = p.fingerprint(&s.Spec)
		errs = append(errs, s.Open())
	}
	taken := map[string]string{}
	for _, c := range p.Consumers {
		scheme := endpoint.Scheme(c.URL)
		p.EventsOnStdout = p.EventsOnStdout || scheme == endpoint.StdoutScheme
		if slices.ContainsFunc(p.Sources, func(s *Source) bool { return endpoint.SameFile(s.URL, c.URL) }) {
			errs = append(errs, c.Blame(errors.New("that is the source's own file; write to another")))
		}
		if scheme != "file" && !endpoint.IsDirectory(c.URL) {
			continue
		}
		if other, twice := taken[endpoint.Absolute(endpoint.FilePath(c.URL))]; twice {
			errs = append(errs, c.Blame(fmt.Errorf("consumer %q writes the same file; give each its own", other)))
		}
		taken[endpoint.Absolute(endpoint.FilePath(c.URL))] = c.Name
	}
	for _, c := range p.Consumers {
		c.Fingerprint = p.fingerprint(&c.Spec)
		errs = append(errs, c.Open(p))
	}
	return console.Usage(errors.Join(errs...))
}

func (p *Pipeline) Close() error {
	var errs []error
	for _, c := range p.Consumers {
		errs = append(errs, c.Close())
	}
	return errors.Join(errs...)
}

// refuseWithConfig returns an error for a flag whose place is in the config file.
func refuseWithConfig(groups ...*pflag.FlagSet) error {
	if name := option.FirstChanged(groups...); name != "" {
		return console.Usagef("--%s does not go with --config; set it in the file", name)
	}
	return nil
}

// Describe fills the pipeline from the config file if there is one, and else
// with the source and the consumer of the flags.
func (p *Pipeline) Describe(from *Source, to *Consumer) error {
	file, err := p.Locate()
	if err != nil {
		return err
	}
	if file != nil {
		if err := refuseWithConfig(from.Naming, from.Options, to.Naming, to.Options); err != nil {
			return err
		}
		return p.readSections(file)
	}

	p.Consumers = append(p.Consumers, to)
	return errors.Join(p.TakeSource(from), to.ExpandURL())
}

// TakeSource adds the source of the flags, if there is one.
func (p *Pipeline) TakeSource(from *Source) error {
	if !from.Naming.Changed("from") {
		if name := option.FirstChanged(from.Naming, from.Options); name != "" {
			return console.Usagef("--%s needs --from", name)
		}
		return nil
	}
	if from.Name != "" {
		if err := CheckName(from.Name); err != nil {
			return console.Usagef("--source: %w", err)
		}
	}
	p.Sources = append(p.Sources, from)
	return from.ExpandURL()
}

// DescribeConsumers is Describe for a command that runs no source.
func (p *Pipeline) DescribeConsumers(to *Consumer) error {
	file, err := p.Locate()
	switch {
	case err != nil:
		return err
	case file == nil:
		p.Consumers = append(p.Consumers, to)
		return to.ExpandURL()
	}
	if err := refuseWithConfig(to.Naming, to.Options); err != nil {
		return err
	}
	p.reading.beside, p.reading.only = true, to.Name
	return p.readSections(file)
}

// Complete offers the shell names from the data directory.
func (p *Pipeline) Complete(names func(walrill.Stats) []string) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		if _, err := p.Locate(); err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return names(DirStats(p.Dir)()), cobra.ShellCompDirectiveNoFileComp
	}
}

// listenAddress reads --listen. Only a host that is spelled out reaches past loopback.
func listenAddress(text string) (string, error) {
	if !strings.Contains(text, ":") {
		text = ":" + text
	}
	host, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", errors.New("it must be a port, such as 9090, or a host and port, such as 0.0.0.0:9090")
	}
	if host == "" {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port), nil
}
