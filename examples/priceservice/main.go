// Priceservice serves a PostgreSQL table over HTTP, from memory. However it is stopped or
// killed, and whoever writes to the table, each answer is right or is a 503.
//
//	CREATE TABLE prices (item text PRIMARY KEY, cents int NOT NULL, description text);
//
//	go run ./examples/priceservice postgres://app:password@localhost/shop prices-data 127.0.0.1:8080
//	curl -X PUT -d 420 127.0.0.1:8080/prices/tea
//	curl 127.0.0.1:8080/prices/tea 127.0.0.1:8080/prices
//
// It keeps a replication slot, for which the server holds its WAL. When you are done:
//
//	walrill source remove --dir prices-data --source shop --from postgres://app:password@localhost/shop
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"maps"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/live"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/postgres"
)

type price struct {
	Cents       int     `json:"cents"`
	Description *string `json:"description,omitempty"`
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: priceservice POSTGRES_URL DIR ADDRESS")
	}
	listener, err := net.Listen("tcp", os.Args[3])
	if err == nil {
		err = run(os.Args[1], os.Args[2], listener)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(url, dir string, listener net.Listener) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	db, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer db.Close()
	eng, err := walrill.Open(dir, walrill.Options{})
	if err != nil {
		return err
	}
	s := service{db, live.New[string, price](live.Config{Source: "shop", Table: "prices"})}
	return eng.Run(ctx,
		walrill.Capturing("shop", postgres.New(postgres.Config{URL: url, Tables: sources.Tables{"prices"}, Snapshot: sources.SnapshotNever})),
		s.prices,
		walrill.Main(func(ctx context.Context) error { return s.serve(ctx, listener) }),
	)
}

// A service writes to the database, and reads from memory.
type service struct {
	db     *pgxpool.Pool
	prices *live.Table[string, price]
}

const requestTimeout = 10 * time.Second

// serve lets the requests in flight end, for which the table is still kept current.
func (s service) serve(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /prices", s.list)
	mux.HandleFunc("GET /prices/{item}", s.get)
	mux.HandleFunc("PUT /prices/{item}", s.put)
	server := &http.Server{Handler: http.TimeoutHandler(mux, requestTimeout, ""), ReadTimeout: requestTimeout, WriteTimeout: 2 * requestTimeout}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
		return server.Shutdown(context.WithoutCancel(ctx))
	}
}

func (s service) list(w http.ResponseWriter, _ *http.Request) {
	if rows, err := s.prices.Rows(); err != nil {
		unavailable(w, err)
	} else {
		reply(w, maps.Collect(rows.All()))
	}
}

func (s service) get(w http.ResponseWriter, r *http.Request) {
	switch p, found, err := s.prices.Get(r.PathValue("item")); {
	case err != nil:
		unavailable(w, err)
	case !found:
		http.NotFound(w, r)
	default:
		reply(w, p)
	}
}

// put answers once every later request sees the new price.
func (s service) put(w http.ResponseWriter, r *http.Request) {
	var cents int32
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 64)).Decode(&cents); err != nil {
		http.Error(w, "the body must be a number of cents", http.StatusBadRequest)
		return
	}
	_, err := s.db.Exec(r.Context(), "INSERT INTO prices (item, cents) VALUES ($1, $2) ON CONFLICT (item) DO UPDATE SET cents = $2", r.PathValue("item"), cents)
	if err == nil {
		err = s.prices.Sync(r.Context())
	}
	if err != nil {
		unavailable(w, err)
		return
	}
	s.get(w, r)
}

func reply(w http.ResponseWriter, body any) {
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(body); err != nil {
		log.Print(err)
	}
}

func unavailable(w http.ResponseWriter, err error) {
	log.Print(err)
	http.Error(w, "try again shortly", http.StatusServiceUnavailable)
}
