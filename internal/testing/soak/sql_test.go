package soak

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/ncruces/go-sqlite3"

	"github.com/walrill/walrill/internal/conn/sqlitedb"
	"github.com/walrill/walrill/internal/testing/verticasim"
)

// An sqlDatabase is written in the SQL that they all have in common.
type sqlDatabase struct {
	exec func(ctx context.Context, statements ...string) error // in one session
	// entries creates that table. Without a key, a doubled event doubles a row
	// at the targets too.
	entries []string
	retype  string // changes the type of the column spare
}

func postgres(url string) sqlDatabase {
	return sqlDatabase{
		entries: []string{"CREATE TABLE %s (n BIGINT)", "ALTER TABLE %s REPLICA IDENTITY FULL"},
		retype:  "ALTER TABLE %s ALTER spare TYPE NUMERIC(20,2) USING spare / 3.0",
		exec: func(ctx context.Context, statements ...string) error {
			conn, err := pgconn.Connect(ctx, url)
			if err != nil {
				return err
			}
			defer conn.Close(ctx)
			return conn.Exec(ctx, strings.Join(statements, ";")).Close()
		},
	}
}

func mysql(rawURL string) sqlDatabase {
	return sqlDatabase{
		entries: []string{"CREATE TABLE %s (n BIGINT)"},
		retype:  "ALTER TABLE %s MODIFY spare NUMERIC(20,2)",
		exec: func(ctx context.Context, statements ...string) error {
			u, err := url.Parse(rawURL)
			if err != nil {
				return err
			}
			password, _ := u.User.Password()
			conn, err := client.ConnectWithContext(ctx, u.Host, u.User.Username(), password, u.Path[1:], patience)
			if err != nil {
				return err
			}
			defer conn.Close()
			for _, statement := range statements {
				if _, err := conn.Execute(statement); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func sqlite(path string) sqlDatabase {
	return sqlDatabase{
		entries: []string{"CREATE TABLE %s (n BIGINT)"},
		retype:  "UPDATE %s SET spare = spare * 2", // SQLite has no such statement
		exec: func(ctx context.Context, statements ...string) error {
			conn, err := sqlitedb.Open(ctx, path, sqlite3.OPEN_CREATE)
			if err != nil {
				return err
			}
			defer conn.Close()
			return conn.Exec("PRAGMA journal_mode = WAL;" + strings.Join(statements, ";"))
		},
	}
}

func vertica(db *verticasim.Database) sqlDatabase {
	return sqlDatabase{
		entries: []string{"CREATE TABLE %s (n BIGINT PRIMARY KEY)"},
		retype:  "ALTER TABLE %s ALTER COLUMN spare SET DATA TYPE NUMERIC(20,2)",
		exec: func(ctx context.Context, statements ...string) error {
			return db.Exec(ctx, strings.Join(statements, ";"))
		},
	}
}

func (db sqlDatabase) create(ctx context.Context, source string) error {
	statements := []string{"CREATE TABLE " + source + "_items (id BIGINT PRIMARY KEY, n BIGINT, note VARCHAR(12000))"}
	for _, format := range db.entries {
		statements = append(statements, fmt.Sprintf(format, source+"_entries"))
	}
	return db.exec(ctx, statements...)
}

func (db sqlDatabase) commit(ctx context.Context, source string, tx transaction) error {
	statements := []string{"BEGIN"}
	add := func(format, table string, values []string) {
		if len(values) > 0 {
			statements = append(statements, fmt.Sprintf(format, source+table, strings.Join(values, ",")))
		}
	}
	gone, rows := slices.Clone(tx.deletes), []string(nil)
	for _, put := range tx.puts {
		gone, rows = append(gone, put.id), append(rows, fmt.Sprintf("(%d,0,'%s')", put.id, put.note))
	}
	for _, move := range tx.moves {
		gone = append(gone, move[1])
	}
	add("DELETE FROM %s WHERE id IN (%s)", "_items", formatEach("%d", gone))
	add("INSERT INTO %s (id, n, note) VALUES %s", "_items", rows)
	add("UPDATE %s SET n = n + 1 WHERE id IN (%s)", "_items", formatEach("%d", tx.updates))
	for _, move := range tx.moves {
		statements = append(statements, fmt.Sprintf("UPDATE %s_items SET id = %d WHERE id = %d", source, move[1], move[0]))
	}
	add("INSERT INTO %s VALUES %s", "_entries", formatEach("(%d)", tx.entries))
	return db.exec(ctx, append(statements, "COMMIT")...)
}

// migrate takes a column of the items one step through its life. A step that
// fails is not tried again: the next round gets past whatever it left.
func (db sqlDatabase) migrate(ctx context.Context, source string, step int) error {
	steps := []string{
		"ALTER TABLE %s ADD COLUMN extra BIGINT DEFAULT 7",
		"ALTER TABLE %s RENAME COLUMN extra TO spare",
		db.retype,
		"ALTER TABLE %s DROP COLUMN spare",
		"ALTER TABLE %s ADD COLUMN spare BIGINT",
		"UPDATE %s SET spare = id WHERE id < 50",
		"ALTER TABLE %s DROP COLUMN spare",
	}
	return db.exec(ctx, fmt.Sprintf(steps[step%len(steps)], source+"_items"))
}

func formatEach(format string, numbers []int) (texts []string) {
	for _, n := range numbers {
		texts = append(texts, fmt.Sprintf(format, n))
	}
	return texts
}
