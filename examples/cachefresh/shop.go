package main

import (
	"context"
	"database/sql"
	"errors"
	"log"
	"os"
	"path/filepath"

	_ "github.com/ncruces/go-sqlite3/driver" // any driver can write the file

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/sources/sqlite"
)

type program func(eng *walrill.Engine, shop walrill.Source, setPrice func(cents int) error) error

// inShop stands for what you have already: a database, and something that writes to it.
func inShop(run program) {
	dir, err := os.MkdirTemp("", "cachefresh")
	if err == nil {
		err = errors.Join(run.in(dir), os.RemoveAll(dir))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (run program) in(dir string) error {
	ctx, path := context.Background(), filepath.Join(dir, "shop.db")
	db, err := sql.Open("sqlite3", path)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, "PRAGMA journal_mode = WAL; CREATE TABLE prices (item TEXT PRIMARY KEY, cents INT)"); err != nil {
		return err
	}
	eng, err := walrill.Open(filepath.Join(dir, "data"), walrill.Options{})
	if err != nil {
		return err
	}
	return run(eng, sqlite.New(sqlite.Config{URL: "sqlite:" + path}), func(cents int) error {
		_, err := db.ExecContext(ctx, "REPLACE INTO prices VALUES ('tea', ?)", cents)
		return err
	})
}
