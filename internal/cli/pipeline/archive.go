package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/cli/config"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/conn/bucketurl"
	"github.com/walrill/walrill/internal/engine/datadir"
)

// An archiveURL is the flag --archive. A mistake in it waits for OpenArchive, so
// that a command which does not use the archive needs none of its secrets.
type archiveURL struct {
	given, text string // before and after its variables are expanded
	err         error
	origin      string // the flag, or the key in its file; empty if it was not given
}

const archiveFlag = "--archive"

func (u *archiveURL) Type() string   { return "URL" }
func (u *archiveURL) String() string { return cmp.Or(u.given, u.text) }

func (u *archiveURL) Set(text string) error {
	u.text, u.err = config.ExpandURL(strings.TrimSpace(text), ".")
	u.given, u.origin = text, archiveFlag
	return nil
}

func (u *archiveURL) read(file *config.File, key config.Key) {
	u.origin = key.Errorf("archive").Error()
	if u.text, u.err = key.URL(); endpoint.Scheme(u.text) == "file" {
		u.text = endpoint.ResolveFileURL(strings.TrimSuffix(u.text, "/"), file.Resolve)
	}
}

func (p *Pipeline) defineArchive(f *pflag.FlagSet) {
	a := &p.Options.Archive
	period := func(name string, to *time.Duration, usage string) {
		f.Var(option.Parsed("time", option.Positive(params.ParseDuration), func(d time.Duration) { *to = d }), name, usage)
	}
	f.Var(&p.archive, "archive", "the log's archive: s3://BUCKET/PREFIX, or file:PATH on a mounted volume")
	f.BoolVar(&p.Standby, "standby", false, "wait until the archive has no live writer, and then become it")
	period("archive-interval", &a.Interval, "the least time between uploads (default 1s)")
	period("archive-lease", &a.Lease, "how long this writer may be silent before a standby takes over (default 30s)")
	period("archive-retain-for", &a.RetainFor, "how long the archive keeps what every consumer has read (default 7d)")
	option.Archive.Gather(f)
}

// OfferArchive gives a command that only reads the log --archive, in place of --dir.
func (p *Pipeline) OfferArchive(cmd *cobra.Command) {
	flag := p.Settings.Lookup("archive")
	flag.Usage = "read this archive, and no data directory: s3://BUCKET/PREFIX or file:PATH"
	cmd.Flags().AddFlag(flag)
	cmd.MarkFlagsMutuallyExclusive("dir", "archive")
	p.reading.either = true
}

// HasArchive reports whether the flags or the config file name one.
func (p *Pipeline) HasArchive() bool { return p.archive.origin != "" }

// chooseLog decides for a command that reads either the directory or the archive.
// A config file that names both stands for its directory.
func (p *Pipeline) chooseLog() {
	if p.reading.either && (p.archive.origin == archiveFlag || p.HasArchive() && p.Dir == "") {
		p.FromArchive, p.Dir = true, ""
	}
}

// OpenArchive fills in Options.Archive, if there is one. It makes no request.
func (p *Pipeline) OpenArchive() (err error) {
	u := &p.archive
	if !p.HasArchive() {
		for _, name := range []string{"standby", "archive-interval", "archive-lease", "archive-retain-for"} {
			if flag := p.Settings.Lookup(name); flag.Changed && flag.Value.String() != "false" {
				return console.Usagef("--%s needs --archive, or the key archive", name)
			}
		}
		return nil
	}
	if err = u.err; err != nil && u.origin != archiveFlag {
		return console.Usage(err) // it has its line
	}
	if err == nil {
		p.Options.Archive.Bucket, err = bucketurl.Open(u.text, nil)
	}
	if folder := p.ArchiveFolder(); err == nil && folder != "" && p.Dir != "" {
		if below, _ := filepath.Rel(endpoint.Absolute(p.Dir), folder); filepath.IsLocal(below) {
			err = errors.New("it lies in the data directory, and would be lost with it; name a folder on another volume")
		}
	}
	if err != nil {
		return console.Usage(fmt.Errorf("%s: %w", u.origin, err))
	}
	if err := (walrill.Options{Archive: p.Options.Archive}).Validate(); err != nil {
		return console.Usagef("%s", strings.NewReplacer("Archive.Interval", "archive_interval", "Archive.Lease", "archive_lease").Replace(err.Error()))
	}
	return nil
}

// ArchiveFolder returns the absolute path of an archive on a volume, or "".
func (p *Pipeline) ArchiveFolder() string {
	if endpoint.Scheme(p.archive.text) != "file" {
		return ""
	}
	return endpoint.Absolute(endpoint.FilePath(p.archive.text))
}

// An ArchiveTimeline is an archive as an [option.Timeline], for as long as Context lasts.
type ArchiveTimeline struct {
	Context context.Context
	Archive walrill.Archive
}

func (a ArchiveTimeline) PositionAt(t time.Time) (walrill.Position, error) {
	return a.Archive.PositionAt(a.Context, t)
}

// awaitsFiles reports whether what is known of a consumer is still in the archive.
// Its patterns are checked later, on what AsFollower returns.
func (p *Pipeline) awaitsFiles() bool { return p.FromArchive && p.Dir == "" }

// AsFollower returns the pipeline of a follower of the archive, whose files are in dir for now.
func (p Pipeline) AsFollower(dir string) *Pipeline {
	p.Dir = dir
	return &p
}

// RefuseCopy returns an error if there are sources to run in a restored copy. Capture
// refuses too, but only once the consumers have started.
func (p *Pipeline) RefuseCopy() error {
	// Any other error is for Open to explain.
	if err := datadir.At(vfs.OS{}, p.Dir).RefuseCopy(); errors.Is(err, datadir.ErrCopy) && len(p.Sources) > 0 {
		return err
	}
	return nil
}
