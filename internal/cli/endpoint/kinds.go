package endpoint

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"slices"
	"strings"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/couchsink"
	"github.com/walrill/walrill/consumer/kafkasink"
	"github.com/walrill/walrill/consumer/mysqlsink"
	"github.com/walrill/walrill/consumer/natssink"
	"github.com/walrill/walrill/consumer/parquetsink"
	"github.com/walrill/walrill/consumer/pgsink"
	"github.com/walrill/walrill/consumer/sqlitesink"
	"github.com/walrill/walrill/consumer/verticasink"
	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/jobs/apply"
	"github.com/walrill/walrill/internal/jobs/apply/kafkagroup"
	"github.com/walrill/walrill/internal/jobs/apply/natsgroup"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/couchdb"
	"github.com/walrill/walrill/sources/mysql"
	"github.com/walrill/walrill/sources/postgres"
	"github.com/walrill/walrill/sources/sqlite"
	"github.com/walrill/walrill/sources/vertica"
)

// A SourceKind is what --from accepts.
type SourceKind struct {
	Schemes []string
	Example string // a URL, for the help
	// Open does no I/O and returns any mistake in the URL. --tables and the
	// config file's keys arrive as its parameters.
	Open func(url string) (sources.Source, error)
}

// A DestinationKind is what --to accepts.
type DestinationKind struct {
	Schemes []string
	Example string // a URL, for the help
	// Identity names the URL parameters that tell two destinations on one
	// server apart, such as a topic prefix; "*" means all of them. They go into
	// the default consumer name, so that the two never share a cursor.
	Identity []string
	// tuning matches the parameters that "*" leaves out. It may be nil.
	tuning *regexp.Regexp
	// PerTable is set if it has one writer: a URL that gives each table its own.
	PerTable string
	// Whole is set if it must get all of a log, in order, from one consumer: not
	// in lanes, from a broker, or as dead letters.
	Whole bool
	// Open does no I/O and returns any mistake in the URL. The consumer is
	// closed if it is an io.Closer, and checked if it is a sources.Checker.
	Open func(t Target) (consumer.Consumer, error)
}

// A Target is what a destination or a wrapper is opened with.
type Target struct {
	URL    string // with --format and the config file's keys as parameters
	Name   string // the consumer's
	Dir    string // the data directory; empty for a command that has none
	Stdout io.Writer
	Logger *slog.Logger
}

var Sources = []SourceKind{
	{
		Schemes: []string{"postgres", "postgresql"},
		Example: "postgres://user:password@host:5432/db",
		Open:    func(url string) (sources.Source, error) { return build(postgres.New, postgres.Config{URL: url}) },
	},
	{
		Schemes: []string{"mysql", "mariadb"},
		Example: "mysql://user:password@host:3306/database (MariaDB too)",
		Open:    func(url string) (sources.Source, error) { return build(mysql.New, mysql.Config{URL: url}) },
	},
	{
		Schemes: []string{"sqlite"},
		Example: "sqlite:PATH",
		Open:    func(url string) (sources.Source, error) { return build(sqlite.New, sqlite.Config{URL: url}) },
	},
	{
		Schemes: []string{"couchdb", "couchdbs"},
		Example: "couchdb://user:password@host:5984/db (couchdbs:// for TLS)",
		Open:    func(url string) (sources.Source, error) { return build(couchdb.New, couchdb.Config{URL: url}) },
	},
	{
		Schemes: []string{"vertica"},
		Example: "vertica://user:password@host:5433/db",
		Open:    func(url string) (sources.Source, error) { return build(vertica.New, vertica.Config{URL: url}) },
	},
}

// DestinationKinds are the destinations of one build of the command.
type DestinationKinds []DestinationKind

// Destinations are those of every build. A command goes by its console.App's.
var Destinations = DestinationKinds{
	{
		Schemes: []string{StdoutScheme},
		Example: "- (standard output)",
		Open: func(t Target) (consumer.Consumer, error) {
			format, err := LineFormat(t.URL)
			return newPrinter(t.Stdout, format), err
		},
	},
	{
		Schemes:  []string{"file"},
		Example:  "file:PATH",
		PerTable: "file:out/{table}.jsonl",
		Open:     openFile,
	},
	{
		Schemes:  []string{"parquet", "parquet+s3"},
		Example:  "parquet:DIR (or parquet+s3://bucket/prefix)",
		Identity: []string{"endpoint"},
		Whole:    true,
		Open: func(t Target) (consumer.Consumer, error) {
			return build(parquetsink.New, parquetsink.Config{URL: t.URL, Name: t.Name, SpoolDir: t.Dir})
		},
	},
	{
		Schemes:  []string{"postgres", "postgresql"},
		Example:  "postgres://user:password@host:5432/db",
		Identity: []string{"schema", "host", "port", "dbname", "service"},
		Open: func(t Target) (consumer.Consumer, error) {
			return build(pgsink.New, pgsink.Config{URL: t.URL, Name: t.Name, Logger: t.Logger})
		},
	},
	{
		Schemes: []string{"mysql", "mariadb"},
		Example: "mysql://user:password@host:3306/database (MariaDB too)",
		Open: func(t Target) (consumer.Consumer, error) {
			return build(mysqlsink.New, mysqlsink.Config{URL: t.URL, Name: t.Name, Logger: t.Logger})
		},
	},
	{
		Schemes: []string{"sqlite"},
		Example: "sqlite:PATH",
		Open: func(t Target) (consumer.Consumer, error) {
			return build(sqlitesink.New, sqlitesink.Config{URL: t.URL, Name: t.Name, Logger: t.Logger})
		},
	},
	{
		Schemes:  []string{"couchdb", "couchdbs"},
		Example:  "couchdb://user:password@host:5984/db (couchdbs:// for TLS)",
		Identity: []string{"path_prefix"},
		Open: func(t Target) (consumer.Consumer, error) {
			return build(couchsink.New, couchsink.Config{URL: t.URL, Name: t.Name})
		},
	},
	{
		Schemes:  []string{"vertica"},
		Example:  "vertica://user:password@host:5433/db",
		Identity: []string{"schema"},
		Open: func(t Target) (consumer.Consumer, error) {
			return build(verticasink.New, verticasink.Config{URL: t.URL, Name: t.Name})
		},
	},
	{
		Schemes:  []string{"kafka"},
		Example:  "kafka://host:9092?prefix=NAME",
		Identity: []string{"prefix"},
		Open: func(t Target) (consumer.Consumer, error) {
			return build(kafkasink.New, kafkasink.Config{URL: t.URL, Name: t.Name})
		},
	},
	{
		Schemes:  []string{"nats"},
		Example:  "nats://host:4222?prefix=NAME",
		Identity: []string{"prefix", "stream"},
		PerTable: "nats://host?prefix=copy.{table}",
		Open: func(t Target) (consumer.Consumer, error) {
			return build(natssink.New, natssink.Config{URL: t.URL, Name: t.Name})
		},
	},
	{
		Schemes:  []string{"http", "https"},
		Example:  "https://host/path#secrets=whsec_...",
		Identity: []string{"*"},
		tuning:   regexp.MustCompile(`^(secrets|header\..*|body|format|schema_changes|max_request_(events|bytes)|request_timeout|cleartext_password|tls_(ca|cert|key|password))$`),
		Open:     openWebhook,
	},
}

// build makes a connector, and reports any mistake in its config.
func build[Config interface{ Validate() error }, Connector any](newConnector func(Config) Connector, c Config) (Connector, error) {
	return newConnector(c), c.Validate()
}

// OpenBroker returns a member of a consumer group, which joins at its first call.
func OpenBroker(rawURL, group string) (apply.Broker, error) {
	switch Scheme(rawURL) {
	case "kafka":
		return kafkagroup.New(rawURL, group)
	case "nats":
		return natsgroup.New(rawURL, group)
	}
	return nil, unknownScheme("broker", rawURL, []string{"kafka://host:9092?prefix=NAME", "nats://host:4222?prefix=NAME"})
}

// OpenCopies returns a source that reads some of a target's tables.
func OpenCopies(url string, tables sources.Tables) (sources.Scanner, error) {
	switch Scheme(url) {
	case "postgres", "postgresql":
		return postgres.New(postgres.Config{URL: url, Tables: tables}), nil
	case "mysql", "mariadb":
		return mysql.New(mysql.Config{URL: url, Tables: tables}), nil
	case "sqlite":
		return sqlite.New(sqlite.Config{URL: url, Tables: tables}), nil
	case "vertica": // only a table that is followed needs a key
		return vertica.New(vertica.Config{URL: url, Tables: tables, SnapshotOnly: tables}), nil
	}
	return nil, fmt.Errorf("%s cannot be read as tables", params.Redact(url))
}

func FindSource(rawURL string) (SourceKind, error) {
	var known []string
	for _, kind := range Sources {
		if slices.Contains(kind.Schemes, Scheme(rawURL)) {
			return kind, nil
		}
		known = append(known, kind.Example)
	}
	return SourceKind{}, unknownScheme("source", rawURL, known)
}

// ErrNoIceberg is the answer to an iceberg: URL in the build that lacks that destination.
var ErrNoIceberg = errors.New("this build of walrill leaves Iceberg out. The one in the release archives has it; " +
	"or in a clone of the repository run: go -C lake install ./cmd/walrill")

func (kinds DestinationKinds) Find(rawURL string) (DestinationKind, error) {
	var known []string
	for _, kind := range kinds {
		if slices.Contains(kind.Schemes, Scheme(rawURL)) {
			return kind, nil
		}
		known = append(known, kind.Example)
	}
	if scheme, _, _ := strings.Cut(Scheme(rawURL), "+"); scheme == "iceberg" {
		return DestinationKind{}, ErrNoIceberg
	}
	return DestinationKind{}, unknownScheme("destination", rawURL, known)
}

func unknownScheme(role, rawURL string, examples []string) error {
	problem := "it is not a URL"
	if scheme := Scheme(rawURL); scheme != "" {
		problem = fmt.Sprintf("%q is no kind of %s", scheme, role)
	}
	return fmt.Errorf("%s; write one of:\n  %s", problem, strings.Join(examples, "\n  "))
}

// Help lists the URLs that this build takes.
func (kinds DestinationKinds) Help() string {
	var b strings.Builder
	b.WriteString("Sources:")
	for _, kind := range Sources {
		b.WriteString("\n  " + kind.Example)
	}
	b.WriteString("\n\nDestinations:")
	for _, kind := range kinds {
		b.WriteString("\n  " + kind.Example)
	}
	return b.String()
}
