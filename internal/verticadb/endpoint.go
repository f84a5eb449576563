package verticadb

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	vertigo "github.com/vertica/vertica-sql-go"

	"github.com/walrill/walrill/internal/params"
	"github.com/walrill/walrill/internal/retry"
	"github.com/walrill/walrill/internal/tlsconfig"
)

// Options are the settings of a connection that a Config may give. One that
// is set wins over the URL's parameter.
type Options struct {
	Nodes                          []string
	TLS                            bool
	Files                          tlsconfig.Files
	ConnectTimeout, RequestTimeout time.Duration
}

// An Endpoint is a database and the way to it. It is safe for concurrent use.
type Endpoint struct {
	Options
	url    *url.URL
	passed url.Values // for the driver

	preferred atomic.Int64 // the node that answered last
	abandoned atomic.Int64 // logins that timed out and have not returned
}

// maxAbandoned bounds the sockets and goroutines that a silent server can hold.
const maxAbandoned = 64

// Parse reads a vertica:// URL. It leaves the caller's own parameters in the
// Query, whose Err also reports mistakes in those read here.
func Parse(rawURL string, set Options) (*Endpoint, *params.Query, error) {
	u, err := params.ParseURL(rawURL, "vertica")
	if err != nil {
		return nil, nil, err
	}
	if u.Hostname() == "" || u.User.Username() == "" {
		return nil, nil, fmt.Errorf("%w: write it as vertica://user:password@host:5433/database", params.ErrInvalid)
	}
	if set.ConnectTimeout < 0 || set.RequestTimeout < 0 {
		return nil, nil, errors.New("a timeout cannot be negative")
	}
	var o Options
	q := params.NewQuery(u)
	q.List("backup_server_node", &o.Nodes)
	q.List("nodes", &o.Nodes)
	q.Bool("tls", &o.TLS)
	q.Func("tlsmode", func(mode string) error {
		if o.TLS = o.TLS || mode == "server-strict"; mode != "server-strict" && mode != "none" {
			return fmt.Errorf("%q is neither none nor server-strict; certificates are always checked, so name a private authority with tls_ca", mode)
		}
		return nil
	})
	o.Files.Read(q)
	q.Duration("connect_timeout", &o.ConnectTimeout)
	q.Duration("request_timeout", &o.RequestTimeout)

	if len(set.Nodes) > 0 {
		o.Nodes = set.Nodes
	}
	e := &Endpoint{url: u, passed: q.Pass("client_label", "connection_load_balance", "oauth_access_token", "workload")}
	for _, node := range append([]string{u.Host}, o.Nodes...) {
		if _, _, err := net.SplitHostPort(node); err != nil {
			node = net.JoinHostPort(strings.Trim(node, "[]"), "5433")
		}
		e.Nodes = append(e.Nodes, node)
	}
	e.Files = tlsconfig.Files{
		CA: cmp.Or(set.Files.CA, o.Files.CA), Cert: cmp.Or(set.Files.Cert, o.Files.Cert),
		Key: cmp.Or(set.Files.Key, o.Files.Key), Password: cmp.Or(set.Files.Password, o.Files.Password),
	}
	e.TLS = set.TLS || o.TLS || e.Files != tlsconfig.Files{}
	e.ConnectTimeout = cmp.Or(set.ConnectTimeout, o.ConnectTimeout, 10*time.Second)
	e.RequestTimeout = cmp.Or(set.RequestTimeout, o.RequestTimeout, 10*time.Minute)
	return e, q, nil
}

// Connect opens a session on the first node that answers.
func (e *Endpoint) Connect(ctx context.Context) (*Conn, error) {
	var errs []error
	first := int(e.preferred.Load())
	for i := range e.Nodes {
		i = (first + i) % len(e.Nodes)
		c, err := e.connect(ctx, e.Nodes[i])
		if err == nil {
			e.preferred.Store(int64(i))
			return c, nil
		}
		if errs = append(errs, fmt.Errorf("connecting to %s: %w", e.Nodes[i], err)); ctx.Err() != nil || retry.IsPermanent(err) {
			break
		}
	}
	return nil, errors.Join(errs...)
}

func (e *Endpoint) connect(ctx context.Context, node string) (*Conn, error) {
	dsn, err := e.dsn(node)
	if err != nil {
		return nil, retry.Permanent(err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, e.ConnectTimeout,
		fmt.Errorf("no answer within %v (connect_timeout)", e.ConnectTimeout))
	defer cancel()
	c, err := e.login(ctx, dsn)
	if err != nil {
		return nil, err
	}
	// These are the defaults, but for the zone. If a server refuses one and
	// prints values in another style, reading them fails; offsets are converted.
	for _, set := range []string{"SET DATESTYLE TO ISO", "SET INTERVALSTYLE TO PLAIN", "SET TIME ZONE TO 'UTC'"} {
		if _, err := c.Exec(ctx, set); err != nil && c.Broken() {
			return nil, err
		}
	}
	return c, nil
}

// login runs the driver's login, which takes no deadline and hides its socket
// until it returns. One that outlasts ctx is left to end when the socket does.
func (e *Endpoint) login(ctx context.Context, dsn string) (*Conn, error) {
	if e.abandoned.Load() >= maxAbandoned {
		return nil, fmt.Errorf("%d earlier logins still wait for an answer; restart the server or the proxy before it", maxAbandoned)
	}
	type result struct {
		conn *Conn
		err  error
	}
	done := make(chan result)
	go func() {
		c, err := open(dsn, e.RequestTimeout)
		select {
		case done <- result{c, err}:
		case <-ctx.Done():
			if err == nil {
				c.Close()
			}
			e.abandoned.Add(-1)
		}
	}()
	select {
	case r := <-done:
		return r.conn, r.err
	case <-ctx.Done():
		e.abandoned.Add(1)
		return nil, context.Cause(ctx)
	}
}

func (e *Endpoint) dsn(node string) (string, error) {
	query := url.Values{"use_prepared_statements": {"0"}, "client_label": {"walrill"}}
	maps.Copy(query, e.passed)
	if e.TLS {
		config, err := e.Files.Load()
		if err != nil {
			return "", err
		}
		config.ServerName, _, _ = net.SplitHostPort(node)
		// The driver takes a configuration only by name, from a table that never shrinks.
		name := fmt.Sprintf("walrill-%x", sha256.Sum224(fmt.Appendf(nil, "%q", []string{node, e.Files.CA, e.Files.Cert, e.Files.Key})))
		if err := vertigo.RegisterTLSConfig(name, config); err != nil {
			return "", err
		}
		query.Set("tlsmode", name)
	}
	dsn := (&url.URL{Scheme: "vertica", User: e.url.User, Host: node, Path: e.url.Path, RawQuery: query.Encode()}).String()
	if _, err := url.Parse(dsn); err != nil { // the driver's error would show the password
		return "", errors.New("that is no host:port")
	}
	return dsn, nil
}

// Database returns the database's name as the URL gives it.
func (e *Endpoint) Database() string { return strings.TrimPrefix(e.url.Path, "/") }
