package verticadb

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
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
	TLS                            *tls.Config
	ConnectTimeout, RequestTimeout time.Duration
}

// An Endpoint is a database and the way to it. It is safe for concurrent use.
type Endpoint struct {
	Options
	url    *url.URL
	passed url.Values // for the driver
	secure bool
	files  tlsconfig.Files // unless TLS is set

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
	e := &Endpoint{url: u, passed: q.Pass("client_label", "connection_load_balance", "oauth_access_token", "workload")}
	q.List("nodes", &o.Nodes)
	q.Bool("tls", &e.secure)
	e.files.Read(q)
	q.Duration("connect_timeout", &o.ConnectTimeout)
	q.Duration("request_timeout", &o.RequestTimeout)

	if len(set.Nodes) > 0 {
		o.Nodes = set.Nodes
	}
	if e.Nodes, err = params.Nodes(u, o.Nodes, "5433"); err != nil {
		return nil, nil, err
	}
	e.TLS = set.TLS
	e.secure = e.secure || e.TLS != nil || e.files != tlsconfig.Files{}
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
	if e.secure {
		config, err := e.files.Unless(e.TLS)
		if err != nil {
			return "", err
		}
		if config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(node)
		}
		// The driver takes a configuration only by name, from a table that never shrinks.
		name := fmt.Sprintf("walrill-%x", sha256.Sum224(fmt.Appendf(nil, "%p %q", e.TLS, []string{node, e.files.CA, e.files.Cert, e.files.Key})))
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
