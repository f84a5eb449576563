package main

import (
	"io"
	"log/slog"
	"regexp"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/internal/params"
	"github.com/walrill/walrill/sources"
)

// The tables of all that the program offers. Only init functions write them.
var (
	commands         []func(*app) *cobra.Command
	sourceKinds      []sourceKind
	destinationKinds []destinationKind
	formatKinds      []formatKind
	sourceWrappers   []sourceWrapper
	consumerWrappers []consumerWrapper // the first is the innermost
)

// A sourceKind is what --from accepts.
type sourceKind struct {
	schemes []string
	example string // a URL, for the help
	// open does no I/O and returns any mistake in the URL. --tables and the
	// config file's keys arrive as its parameters.
	open func(url string) (sources.Source, error)
}

// A destinationKind is what --to accepts.
type destinationKind struct {
	schemes []string
	example string // a URL, for the help
	// identity names the URL parameters that tell two destinations on one
	// server apart, such as a topic prefix; "*" means all of them. They go into
	// the default consumer name, so that the two never share a cursor.
	identity []string
	// tuning matches the parameters that "*" leaves out. It may be nil.
	tuning *regexp.Regexp
	// addParams adds encoded parameters to a URL. Nil means [addQuery].
	addParams func(url, encoded string) string
	// open does no I/O and returns any mistake in the URL. The consumer is
	// closed if it is an io.Closer, and checked if it is a sources.Checker.
	open func(t target) (consumer.Consumer, error)
}

// A target is what a destination or a wrapper is opened with.
type target struct {
	URL    string // with --format and the config file's keys as parameters
	Name   string // the consumer's
	Dir    string // the data directory; empty for a command that has none
	Stdout io.Writer
	Logger *slog.Logger
}

// A formatKind is what --format accepts for standard output and files.
type formatKind struct {
	name string
	// open reads the format's own options from q, whose errors the caller reports.
	open func(q *params.Query) (consumer.Format, error)
}

// A sourceWrapper defines its options on flags, which also makes them keys of
// a source in the config file. The function that it returns runs once they
// are set, and returns s itself if none was.
type sourceWrapper func(flags *pflag.FlagSet) func(s sources.Source) (sources.Source, error)

// A consumerWrapper is the same for a consumer. For a flag that repeats (a
// pflag.SliceValue), a YAML list sets it once per item, and a YAML map once per
// entry, as NAME=VALUE. What it returns is closed if it is an io.Closer, and is
// asked for metrics if it is a [deadLetterCounter].
type consumerWrapper func(flags *pflag.FlagSet) func(c consumer.Consumer, t target) (consumer.Consumer, error)

// A deadLetterCounter is a consumer that sets failed events aside.
type deadLetterCounter interface {
	// DeadLetters returns how many it holds. Any goroutine may call it.
	DeadLetters() int
}
