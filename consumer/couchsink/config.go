package couchsink

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/internal/couch"
	"github.com/walrill/walrill/sources/couchdb"
)

// Config says where to write. URL and Name are required. Every other field but
// TLS is also a parameter of the URL, in snake case; a field that is set wins.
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

	// The rest say how to connect, with the meanings and the defaults that they
	// have in [couchdb.Config].
	Auth           couchdb.Auth
	Nodes          []string
	PathPrefix     string
	TLS            *tls.Config
	ConnectTimeout time.Duration
	RequestTimeout time.Duration
	StallTimeout   time.Duration
}

// Validate reports what is wrong with c, without I/O.
func (c Config) Validate() error {
	_, err := c.resolve()
	return err
}

// resolve fills c from its URL, and returns the server.
func (c *Config) resolve() (*couch.Endpoint, error) {
	var p Config
	endpoint, q, err := couch.Parse(c.URL, couch.Options{
		Auth: string(c.Auth), Nodes: c.Nodes, PathPrefix: c.PathPrefix, TLS: c.TLS,
		ConnectTimeout: c.ConnectTimeout, RequestTimeout: c.RequestTimeout, StallTimeout: c.StallTimeout,
	})
	if err == nil {
		q.String("cursor_database", &p.CursorDatabase)
		q.Bool("cloned", &p.Cloned)
		c.Cloned = c.Cloned || p.Cloned
		c.CursorDatabase = cmp.Or(c.CursorDatabase, p.CursorDatabase, endpoint.Database, "walrill")
		err = cmp.Or(q.Err(), couch.CheckName(c.CursorDatabase))
	}
	if err == nil && c.Name == "" {
		err = errors.New("the Config has no Name; set it to the consumer's name")
	}
	if err != nil {
		return nil, consumer.Fatal(fmt.Errorf("couchdb destination: %w", err))
	}
	return endpoint, nil
}
