package icebergsink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/bucket/s3bucket"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/conn/tlsconfig"
	"github.com/walrill/walrill/internal/sinkkit/claim"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
	"github.com/walrill/walrill/lake/internal/catalog"
	"github.com/walrill/walrill/lake/internal/icetable"
	"github.com/walrill/walrill/lake/internal/store"
)

// Config says where to write. URL and Name are required. Every other field but
// Logger is also a parameter of the URL, in snake case; a field that is set wins.
type Config struct {
	// URL is iceberg:DIR, or iceberg+https://CLIENT:SECRET@HOST/PATH for a REST catalog.
	// There a secret with no client is a bearer token.
	URL  string
	Name string // the consumer's name, under which its cursor is stored

	// Namespace takes all tables. By default each goes to that of its schema's name.
	Namespace string
	// TargetTables maps TABLE, or SOURCE:TABLE, to NAME or NAMESPACE.NAME. In the URL
	// an entry is written target_tables.TABLE=NAME.
	TargetTables map[string]string
	// OnExistingRows says what becomes of a table that Walrill did not make, and whose
	// name it needs. The default is to stop.
	OnExistingRows ExistingRows
	// Deletes is how a new table records that a row is gone.
	Deletes Deletes
	// CommitInterval is the longest that a change waits for its commit: a minute by default.
	CommitInterval time.Duration
	// SnapshotRetention is how long a snapshot can be read after the next was made. No query
	// may take longer. The default is 60 commit intervals, from five minutes up to an hour.
	SnapshotRetention time.Duration
	// IndexDir keeps the indexes of keys, which are built again if they are lost. The
	// default is DIR/.index or, with a REST catalog, in the user's cache directory.
	IndexDir string
	// Logger gets changes to tables and warnings: slog.Default() by default.
	Logger *slog.Logger
}

// ExistingRows is what to do with a table that Walrill did not make.
type ExistingRows = claim.Policy

// The policies.
const (
	ExistingRowsRefuse  = claim.Refuse  // stop, and leave it as it is; the default
	ExistingRowsReplace = claim.Replace // replace its rows and columns
)

// Deletes is a way to record that a row is gone.
type Deletes string

// The ways.
const (
	DeletesPosition Deletes = "position" // position deletes, in format version 2; the default
	DeletesVectors  Deletes = "vectors"  // deletion vectors, in format version 3
)

// Validate reports every mistake in c that shows without I/O.
func (c Config) Validate() error {
	_, err := c.resolve()
	return err
}

// settings is a Config with its URL read and its defaults filled in.
type settings struct {
	Config
	dir string // absolute; empty with a REST catalog

	rest catalog.RESTOptions
	tls  tlsconfig.Files
	s3   url.Values // for each bucket's URL

	bufferBytes int
	open        func(context.Context) (*icetable.Lake, error)
}

func (c Config) resolve() (*settings, error) {
	s := &settings{Config: c, bufferBytes: bufferBytes}
	read := s.readREST
	if scheme, _, _ := strings.Cut(c.URL, ":"); strings.EqualFold(scheme, "iceberg") {
		read = s.readDir
	}
	q, err := read()
	if err != nil {
		return nil, err
	}
	var policy, deletes string
	s.TargetTables = map[string]string{}
	q.Map("target_tables", &s.TargetTables)
	maps.Copy(s.TargetTables, c.TargetTables)
	q.String("on_existing_rows", &policy)
	q.String("deletes", &deletes)
	params.Fill(q.String, "namespace", &s.Namespace)
	params.Fill(q.String, "index_dir", &s.IndexDir)
	params.Fill(q.Duration, "commit_interval", &s.CommitInterval)
	params.Fill(q.Duration, "snapshot_retention", &s.SnapshotRetention)

	s.OnExistingRows = cmp.Or(c.OnExistingRows, ExistingRows(policy), ExistingRowsRefuse)
	s.Deletes = cmp.Or(c.Deletes, Deletes(deletes), DeletesPosition)
	s.CommitInterval = cmp.Or(s.CommitInterval, time.Minute)
	// Each snapshot that is kept makes every commit, and every reader's start, a little slower.
	s.SnapshotRetention = cmp.Or(s.SnapshotRetention, min(max(60*s.CommitInterval, 5*time.Minute), time.Hour))
	s.Logger, s.open = cmp.Or(c.Logger, slog.Default()), s.openLake
	if s.IndexDir == "" && s.dir != "" {
		s.IndexDir = filepath.Join(s.dir, ".index")
	} else if cache, err := os.UserCacheDir(); s.IndexDir == "" && err == nil {
		s.IndexDir = filepath.Join(cache, "walrill", "iceberg")
	}
	return s, errors.Join(q.Err(), s.validate())
}

func (s *settings) validate() error {
	var errs []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	check(sqlsink.ValidName(s.Name, maxNameBytes), "the Name is %q; set it to the consumer's name, under which the cursor is stored", s.Name)
	check(sqlsink.ConsumerOf(s.Name) == s.Name, "a table has one cursor, so it can take neither parallel lanes nor dead letters; leave those options out")
	check(s.OnExistingRows == ExistingRowsRefuse || s.OnExistingRows == ExistingRowsReplace, "on_existing_rows is %q, not refuse or replace", s.OnExistingRows)
	check(s.Deletes == DeletesPosition || s.Deletes == DeletesVectors, "deletes is %q, not position or vectors", s.Deletes)
	check(s.CommitInterval > 0 && s.SnapshotRetention > 0, "commit_interval and snapshot_retention must not be negative")
	check(s.IndexDir != "", "this user has no cache directory; name one for the indexes of keys with index_dir")
	check(!strings.Contains(s.Namespace, "."), "namespace is %q; nested ones are not supported, so write it with no dot", s.Namespace)
	for from, to := range s.TargetTables {
		check(sqlsink.ValidName(to, maxNameBytes) && sqlsink.Split(to, nil).Name != "", "target_tables.%s is %q; write NAME or NAMESPACE.NAME", from, to)
	}
	return errors.Join(errs...)
}

func (s *settings) readDir() (*params.Query, error) {
	_, rest, _ := strings.Cut(s.URL, ":")
	path, query, _ := strings.Cut(rest, "?")
	dir, err := url.PathUnescape(strings.TrimPrefix(path, "//"))
	if err != nil || dir == "" || strings.Contains(dir, "://") || strings.HasPrefix(path, "//") && !strings.HasPrefix(dir, "/") {
		return nil, fmt.Errorf("%w: write iceberg:DIR for a directory; tables on S3 need a REST catalog, as in iceberg+https://HOST/PATH", params.ErrInvalid)
	}
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(dir, "~/") { // which a shell leaves alone here
		dir = home + dir[1:]
	}
	if s.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if strings.ContainsAny(s.dir, "?#") {
		return nil, fmt.Errorf("%w: readers take a table's paths for URLs, so choose a directory with no ? or # in its path", params.ErrInvalid)
	}
	return params.NewQuery(&url.URL{RawQuery: query}), nil
}

func (s *settings) readREST() (*params.Query, error) {
	u, err := params.ParseURL(s.URL, "iceberg+https", "iceberg+http")
	if err != nil {
		return nil, fmt.Errorf("%w; for a directory, write iceberg:DIR", err)
	} else if u.Host == "" {
		return nil, fmt.Errorf("%w: it names no host; write iceberg+https://HOST/PATH", params.ErrInvalid)
	}
	service := &url.URL{Scheme: strings.TrimPrefix(u.Scheme, "iceberg+"), Host: u.Host, Path: u.Path}
	s.rest.URL = service.String()
	if secret, _ := u.User.Password(); u.User.Username() == "" {
		s.rest.Token = secret
	} else {
		s.rest.Credential = u.User.Username() + ":" + secret
	}
	q := params.NewQuery(u)
	q.String("warehouse", &s.rest.Warehouse)
	q.String("oauth_scope", &s.rest.Scope)
	q.Func("oauth_url", func(value string) (err error) {
		if s.rest.TokenURL, err = url.Parse(value); err != nil || s.rest.TokenURL.Host == "" || s.rest.TokenURL.User != nil {
			return errors.New("write it as https://HOST/PATH")
		}
		return nil
	})
	s.tls.Read(q)
	q.Bool(tlsconfig.CleartextParam, &s.rest.Cleartext)
	s.s3 = q.Pass("endpoint", "region", "instance_role", "virtual_host")
	return q, cmp.Or(s.rest.Guard(service), s.rest.Guard(s.rest.TokenURL))
}

func (s *settings) openLake(ctx context.Context) (lake *icetable.Lake, err error) {
	lake = &icetable.Lake{Scratch: s.IndexDir}
	if s.dir != "" {
		lake.Files = store.Local(s.dir, bucket.Dir(s.dir))
		lake.Catalog = catalog.SQLite(s.dir, lake.Files)
		return lake, nil
	}
	options := s.rest
	if options.TLS, err = s.tls.Load(); err != nil {
		return nil, err
	}
	lake.Files = store.S3(s.openBucket)
	lake.Catalog, err = catalog.REST(ctx, options)
	return lake, err
}

func (s *settings) openBucket(name string) (bucket.Bucket, error) {
	return s3bucket.New(s3bucket.Config{URL: (&url.URL{Scheme: "s3", Host: name, RawQuery: s.s3.Encode()}).String()})
}

func (s *settings) formatVersion() int {
	if s.Deletes == DeletesVectors {
		return 3
	}
	return 2
}

// maxNameBytes leaves room for what is added to a name, in the 255 that SQL catalogs take.
const maxNameBytes = 200

// place returns where a source's table goes. Readers take a dot for the end of a namespace.
func (s *settings) place(source, table string, schema *event.Schema) catalog.Name {
	from := sqlsink.Split(table, schema)
	to := sqlsink.Split(cmp.Or(s.TargetTables[source+":"+table], s.TargetTables[source+":"+from.Name], s.TargetTables[table], s.TargetTables[from.Name]), nil)
	return catalog.Name{
		Namespace: undotted(cmp.Or(to.Schema, s.Namespace, from.Schema, sqlsink.DefaultSchema)),
		Table:     undotted(cmp.Or(to.Name, from.Name)),
	}
}

func undotted(name string) string { return strings.ReplaceAll(name, ".", "_") }
