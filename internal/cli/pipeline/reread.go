package pipeline

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/walrill/walrill/internal/cli/config"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
)

var (
	// liveSettings are those that a running process can take on. Any other needs a restart.
	liveSettings = []string{"drain-timeout", "log-level", "retry-for"}
	// besideSettings are the others that a backup or a follower takes from the file.
	besideSettings = []string{"dir", "log-format", "stuck-after"}
)

// A reading is how a command read its config file, so that it can do that again.
type reading struct {
	flags  map[string]string // the settings of the command line, which win
	beside bool              // it runs no source
	either bool              // it reads the directory or the archive
	only   string            // the one consumer that it runs, if it names one
}

// Reread returns the pipeline that the config file describes now. It is open, and
// changes nothing of p.
func (p *Pipeline) Reread() (*Pipeline, error) {
	next := New(p.Fork())
	next.ConfigPath, next.reading = p.ConfigPath, p.reading
	for name, text := range p.reading.flags {
		if err := next.Settings.Set(name, text); err != nil {
			return nil, err
		}
	}
	file, err := next.Locate()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(p.refuseNewSettings(next), next.readSections(file)); err != nil {
		return nil, err
	}
	if !p.reading.beside {
		if err := next.RefuseCopy(); err != nil {
			return nil, err
		}
	}
	next.Options.Archive = p.Options.Archive // which is open, and has not changed
	if err := next.Open(); err != nil {
		return nil, errors.Join(err, next.Close())
	}
	return next, nil
}

// refuseNewSettings names them and not their values, which may be secrets.
func (p *Pipeline) refuseNewSettings(next *Pipeline) error {
	var keys []string
	p.Settings.VisitAll(func(f *pflag.Flag) {
		fixed := !slices.Contains(liveSettings, f.Name) && (!p.reading.beside || slices.Contains(besideSettings, f.Name) || p.FromArchive && f.Value == &p.archive)
		if fixed && f.Value.String() != next.Settings.Lookup(f.Name).Value.String() {
			keys = append(keys, option.KeyName(f))
		}
	})
	if len(keys) == 0 {
		return nil
	}
	return fmt.Errorf("%s: a change to %s needs a restart; undo it, or restart the process", p.ConfigPath, strings.Join(keys, ", "))
}

// A Fingerprint is equal for two descriptions that would run alike.
type Fingerprint [sha256.Size]byte

// fingerprint covers the variables' values, and what is in the files that s names.
func (p *Pipeline) fingerprint(s *Spec) Fingerprint {
	digest := sha256.New()
	add := func(key, value string) {
		fmt.Fprintf(digest, "%q=%q\n", key, value)
		if option.NamesFile(key, value) {
			digestFile(digest, value)
		}
	}
	add("url", s.FullURL())
	add("retry_for", p.Patience(s.RetryFor).String())
	s.Options.VisitAll(func(f *pflag.Flag) { add(option.KeyName(f), f.Value.String()) })
	parameters := endpoint.Parameters(s.FullURL())
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		for _, value := range parameters[name] {
			add(name, value)
		}
	}
	return Fingerprint(digest.Sum(nil))
}

// digestFile leaves a file that cannot be read to whoever needs it. It does not
// touch a pipe, which can be read only once.
func digestFile(digest io.Writer, path string) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		text, _ := config.ReadFile(path)
		fmt.Fprintf(digest, "%q\n", text)
	}
}
