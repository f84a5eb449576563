// Cachefresh keeps a table in memory, and fresh, whoever writes to it.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "github.com/ncruces/go-sqlite3/driver" // any driver can write the file

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/live"
	"github.com/walrill/walrill/sources/sqlite"
)

func run(ctx context.Context, dir string) error {
	path := filepath.Join(dir, "shop.db")
	if err := write(ctx, path, "PRAGMA journal_mode = WAL; CREATE TABLE prices (item TEXT PRIMARY KEY, cents INT)"); err != nil {
		return err
	}
	eng, err := walrill.Open(filepath.Join(dir, "data"), walrill.Options{})
	if err != nil {
		return err
	}
	prices := live.New[string, struct{ Cents int }](live.Config{Source: "shop", Table: "prices"})
	return eng.Run(ctx, walrill.Capturing("shop", sqlite.New(sqlite.Config{URL: "sqlite:" + path})), prices, walrill.Main(func(ctx context.Context) error {
		for _, cents := range []int{420, 450, 399} {
			if err := errors.Join(write(ctx, path, "REPLACE INTO prices VALUES ('tea', ?)", cents), prices.Sync(ctx)); err != nil {
				return err
			}
			tea, _, err := prices.Get("tea")
			if err != nil {
				return err
			}
			fmt.Println("tea costs", tea.Cents)
		}
		return nil
	}))
}

// write stands for any program that changes the database.
func write(ctx context.Context, path, statement string, args ...any) error {
	db, err := sql.Open("sqlite3", path)
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, statement, args...)
	return errors.Join(err, db.Close())
}

func main() {
	dir, err := os.MkdirTemp("", "cachefresh")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(run(context.Background(), dir), os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}
