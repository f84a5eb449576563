package pipeline

import (
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/walrill/walrill/internal/cli/config"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/sources"
)

// A Spec is what the description of a source and of a consumer share.
type Spec struct {
	Role     string // "source" or "consumer"
	Name     string
	URL      string
	Params   url.Values     // to add to the URL
	RetryFor *time.Duration // nil if not given

	// Naming holds the flags that say which one is meant. Options holds those
	// that are also keys in the config file.
	Naming, Options *pflag.FlagSet
	Section         *config.Section // nil if it comes from flags

	Fingerprint Fingerprint // as of the pipeline's Open
}

func NewSpec(role string) Spec {
	return Spec{Role: role, Params: url.Values{}, Naming: option.NewSet(), Options: option.NewSet()}
}

// Param returns a flag that sets a URL parameter.
func (s *Spec) Param(kind, name string) pflag.Value {
	return option.Parser(kind, func(text string) error {
		if strings.Trim(text, ", ") == "" {
			return errors.New("it is empty")
		}
		s.Params.Add(name, text)
		return nil
	})
}

// ExpandURL expands the variables of a URL that came from a flag, so that a
// password need not show in the process list.
func (s *Spec) ExpandURL() (err error) {
	s.URL, err = config.ExpandURL(strings.TrimSpace(s.URL), ".")
	return console.Usage(s.Blame(err))
}

// FullURL is the URL with the parameters that came as flags or keys.
func (s *Spec) FullURL() string {
	if len(s.Params) == 0 {
		return s.URL
	}
	return endpoint.AddParams(s.URL, s.Params.Encode())
}

// A Source describes one source.
type Source struct {
	Spec
	excluded *[]string // columns

	// After open: the source as its URL gives it, and without the excluded columns.
	Bare, Source sources.Source
}

func NewSource() *Source {
	s := &Source{Spec: NewSpec("source")}
	s.Naming.StringVar(&s.URL, "from", "", "the source's `URL`")
	s.Naming.Var(s.Param("list", "tables"), "tables", "the tables to capture: names or * patterns, with commas (default all)")
	s.excluded = option.List(s.Options, "exclude-columns", "columns that must never reach the log, as TABLE.COLUMN")
	option.Filters.Put(s.Naming, "tables")
	option.Changes.Put(s.Options, "exclude-columns")
	return s
}

// Excluded returns the patterns of the columns that the source is read without.
func (s *Source) Excluded() []string { return *s.excluded }

func (s *Source) Open() error {
	kind, err := endpoint.FindSource(s.URL)
	if err == nil {
		s.Bare, err = kind.Open(s.FullURL())
	}
	if s.Source = s.Bare; err == nil && len(*s.excluded) > 0 {
		s.Source = sources.ExcludeColumns(s.Bare, *s.excluded...)
	}
	return s.Blame(err)
}
