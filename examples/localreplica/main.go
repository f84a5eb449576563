// Localreplica keeps a copy of a PostgreSQL table in a SQLite file, and reads its
// own writes from there.
//
//	go run ./examples/localreplica postgres://app:password@localhost/shop
//
// It creates the table replica_prices, and takes it and its replication slot away at the end.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5"
	_ "github.com/ncruces/go-sqlite3/driver" // any driver can read the file

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/sqlitesink"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/postgres"
)

// A service writes to the primary, and reads from the replica.
type service struct {
	primary *pgx.Conn
	replica *sql.DB
	feed    *walrill.Engine
}

func (s *service) price(ctx context.Context, item string) (cents int, err error) {
	err = s.replica.QueryRowContext(ctx, "SELECT cents FROM replica_prices WHERE item = ?", item).Scan(&cents)
	return cents, err
}

// setPrice returns when the replica has the new price.
func (s *service) setPrice(ctx context.Context, item string, cents int) error {
	_, err := s.primary.Exec(ctx, "INSERT INTO replica_prices VALUES ($1, $2) ON CONFLICT (item) DO UPDATE SET cents = $2", item, cents)
	if err != nil {
		return err
	}
	position, err := s.feed.WaitSource(ctx, "shop")
	if err != nil {
		return err
	}
	return s.feed.Wait(ctx, "replica", position)
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: localreplica POSTGRES_URL")
	}
	dir, err := os.MkdirTemp("", "localreplica")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(run(context.Background(), os.Args[1], dir, os.Stdout), os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, dir string, out io.Writer) (err error) {
	var s service
	if s.primary, err = pgx.Connect(ctx, url); err != nil {
		return err
	}
	defer s.primary.Close(ctx)
	if _, err := s.primary.Exec(ctx, "CREATE TABLE replica_prices (item text PRIMARY KEY, cents int)"); err != nil {
		return err
	}
	defer func() {
		_, dropped := s.primary.Exec(ctx, "DROP TABLE replica_prices")
		err = errors.Join(err, dropped)
	}()

	path := filepath.Join(dir, "replica.db")
	if s.replica, err = sql.Open("sqlite3", "file:"+path+"?mode=ro"); err != nil {
		return err
	}
	defer s.replica.Close()
	if s.feed, err = walrill.Open(filepath.Join(dir, "data"), walrill.Options{}); err != nil {
		return err
	}

	// A service keeps its directory and its slot, and goes on from there at its next start.
	source := postgres.New(postgres.Config{URL: url, Tables: sources.Tables{"replica_prices"}, Slot: postgres.SlotName(s.feed.Stats().ID, "shop")})
	sink := sqlitesink.New(sqlitesink.Config{URL: "sqlite:" + path, Name: "replica"})
	err = s.feed.Run(ctx,
		walrill.Capturing("shop", source),
		walrill.Consuming("replica", sink),
		walrill.Main(func(ctx context.Context) error { return s.serve(ctx, out) }),
	)
	_, removed := source.Remove(ctx)
	return errors.Join(err, sink.Close(), removed)
}

func (s *service) serve(ctx context.Context, out io.Writer) error {
	for _, cents := range []int{420, 450, 399} {
		if err := s.setPrice(ctx, "tea", cents); err != nil {
			return err
		}
		got, err := s.price(ctx, "tea")
		if err != nil {
			return err
		}
		fmt.Fprintln(out, "tea costs", got)
	}
	return nil
}
