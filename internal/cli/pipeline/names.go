package pipeline

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/suggest"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
)

// NamePattern matches the name of a source or a consumer.
const NamePattern = `^\w[\w.-]{0,99}$`

var (
	validName = regexp.MustCompile(NamePattern)
	errName   = errors.New("a name is 1 to 100 letters, digits, dots, dashes or underscores, and starts with no dot or dash")
)

// CheckName applies the engine's rule before anything is opened.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%q cannot be a name: %w", name, errName)
	}
	return nil
}

// DefaultSourceName names a source after its database, unless the directory
// already has one. Then it is that source, so that a URL of another database
// is refused rather than mixed into the log.
func DefaultSourceName(rawURL string, known []walrill.SourceStats) (string, error) {
	name := endpoint.Scheme(rawURL)
	u, err := endpoint.Parse(rawURL)
	if endpoint.IsPath(rawURL) {
		file := endpoint.FilePath(rawURL)
		u = &url.URL{Path: strings.TrimSuffix(file, path.Ext(file))}
	} else if err != nil {
		u = &url.URL{}
	}
	if database := endpoint.Slug(path.Base(u.Path)); database != "" {
		name = database
	}
	switch names := SourceNames(known); {
	case len(names) == 1:
		return names[0], nil
	case len(names) == 0 || slices.Contains(names, name):
		return name, nil
	default:
		return "", console.Usagef("the directory has the sources %s; name one, or a new one, with --source", strings.Join(names, ", "))
	}
}

func SourceNames(all []walrill.SourceStats) (names []string) {
	for _, s := range all {
		names = append(names, s.Name)
	}
	return names
}

func ConsumerNames(all []walrill.ConsumerStats) (names []string) {
	for _, c := range all {
		names = append(names, c.Name)
	}
	return names
}

func FindSourceStats(s walrill.Stats, name string) (walrill.SourceStats, bool) {
	if i := slices.Index(SourceNames(s.Sources), name); i >= 0 {
		return s.Sources[i], true
	}
	return walrill.SourceStats{}, false
}

func FindConsumerStats(s walrill.Stats, name string) (walrill.ConsumerStats, bool) {
	for i := range s.Consumers {
		if s.Consumers[i].Name == name {
			return s.Consumers[i], true
		}
	}
	return walrill.ConsumerStats{}, false
}

// NoSuch is the error for a name that is none of known.
func NoSuch(role, name string, known []string) error {
	if len(known) == 0 {
		return fmt.Errorf("there is no %s %q, nor any other", role, name)
	}
	return fmt.Errorf("there is no %s %q; %s", role, name, suggest.Hint(name, known))
}

// DirStats reads the summary of a directory that may not exist yet. A failure shows as the log's error.
func DirStats(path string) func() walrill.Stats { return dirReader(path, (*walrill.Dir).Summary) }

// DirStatsWithTables is DirStats for a page.
func DirStatsWithTables(path string) func() walrill.Stats {
	return dirReader(path, (*walrill.Dir).Stats)
}

func dirReader(path string, read func(*walrill.Dir) (walrill.Stats, error)) func() walrill.Stats {
	return func() (s walrill.Stats) {
		dir, err := walrill.OpenDir(path)
		if err == nil {
			s, err = read(dir)
		}
		if err != nil {
			return walrill.Stats{Time: time.Now(), FreeDiskBytes: -1, Error: err.Error()}
		}
		return s
	}
}
