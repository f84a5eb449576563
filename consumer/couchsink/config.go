package couchsink

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/internal/couch"
	"github.com/walrill/walrill/internal/params"
	"github.com/walrill/walrill/internal/tlsconfig"
)

// Config says where to write. URL and Name are required. Every other field is
// also a parameter of the URL, in snake case; a field that is set wins.
type Config struct {
	// URL is couchdb://user:password@host:5984/db, or couchdbs:// for TLS.
	// With no db, each table gets a database named after it. Missing databases
	// are created, which only an admin may do.
	URL string
	// Name is the consumer's name, under which the cursor is stored.
	Name string
	// CursorDatabase holds the cursor: the URL's database if empty, or
	// "walrill" if the URL has none.
	CursorDatabase string
	// Cloned allows a database that began as a copy of its source's files,
	// which cannot be told from the source itself.
	Cloned bool

	Auth       string   // "basic" (if empty), "cookie" or "none"
	Nodes      []string // other nodes as host or host:port, tried in order
	PathPrefix string   // where the server is, behind a reverse proxy

	TLSCA           string // PEM or PKCS12 file of the authorities to trust
	TLSCert, TLSKey string // the client's certificate
	TLSPassword     string // of the PKCS12 files

	ConnectTimeout time.Duration // for a node to take a connection; 10s
	RequestTimeout time.Duration // for a whole request; 5m
	StallTimeout   time.Duration // for the next byte of an answer that is due; 30s
}

// Validate reports what is wrong with c, without I/O.
func (c Config) Validate() error {
	_, err := c.resolve()
	return err
}

// resolve fills c from its URL, and returns the server.
func (c *Config) resolve() (*couch.Endpoint, error) {
	var p Config
	endpoint, err := couch.Parse(c.URL, couch.Options{
		Auth: c.Auth, Nodes: c.Nodes, PathPrefix: c.PathPrefix,
		TLS:            tlsconfig.Files{CA: c.TLSCA, Cert: c.TLSCert, Key: c.TLSKey, Password: c.TLSPassword},
		ConnectTimeout: c.ConnectTimeout, RequestTimeout: c.RequestTimeout, StallTimeout: c.StallTimeout,
	}, func(q *params.Query) {
		q.String("cursor_database", &p.CursorDatabase)
		q.Bool("cloned", &p.Cloned)
	})
	if err == nil {
		c.Cloned = c.Cloned || p.Cloned
		c.CursorDatabase = cmp.Or(c.CursorDatabase, p.CursorDatabase, endpoint.Database, "walrill")
		err = couch.CheckName(c.CursorDatabase)
	}
	if err == nil && c.Name == "" {
		err = errors.New("the Config has no Name; set it to the consumer's name")
	}
	if err != nil {
		return nil, consumer.Permanent(fmt.Errorf("couchdb destination: %w", err))
	}
	return endpoint, nil
}
