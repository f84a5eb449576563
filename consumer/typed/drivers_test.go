package typed_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	driver "github.com/go-sql-driver/mysql"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/typed"
	"github.com/walrill/walrill/internal/testing/pgtest"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/sources/mysql"
	"github.com/walrill/walrill/sources/postgres"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// capture returns the rows that are there, and then those that write makes.
func capture(t *testing.T, source walrill.Source, write func()) (events []walrill.Event) {
	eng, err := walrill.Open(t.TempDir(), walrill.Options{Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	keep := walrill.ConsumerFunc(func(_ context.Context, batch []walrill.Event) error {
		for _, e := range batch {
			events = append(events, e.Clone())
		}
		return nil
	})
	must(t, eng.Run(t.Context(), walrill.Capturing("db", source), walrill.Consuming("keep", keep), walrill.Main(func(ctx context.Context) error {
		if _, err := eng.WaitSource(ctx, "db"); err != nil {
			return err
		}
		write()
		_, err := eng.WaitSource(ctx, "db")
		return err
	})))
	return events
}

// compare holds what is decoded against what a driver has scanned, in the order of their IDs.
func compare[T any](t *testing.T, events []walrill.Event, want []T) {
	t.Helper()
	var got []T
	must(t, typed.Consumer(typed.On("*", func(_ context.Context, c typed.Change[T]) error {
		if c.After != nil {
			got = append(got, *c.After)
		}
		return nil
	})).OnEvents(t.Context(), events))
	sameNumber := cmp.Comparer(func(a, b pgtype.Numeric) bool {
		x, _ := a.Value()
		y, _ := b.Value()
		return x == y
	})
	if diff := cmp.Diff(want, got, cmpopts.EquateNaNs(), cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{}), sameNumber); diff != "" || len(want) == 0 {
		t.Errorf("%T, -scanned +decoded:\n%s", *new(T), diff)
	}
}

// scanAll scans as sqlx does, by db tags.
func scanAll[T any](t *testing.T, db *sql.DB, table string) (all []T) {
	var columns []string
	for f := range reflect.TypeFor[T]().Fields() {
		columns = append(columns, f.Tag.Get("db"))
	}
	rows, err := db.QueryContext(t.Context(), "SELECT "+strings.Join(columns, ", ")+" FROM "+table+" ORDER BY id")
	must(t, err)
	defer rows.Close()
	for rows.Next() {
		row := new(T)
		var fields []any
		for _, v := range reflect.ValueOf(row).Elem().Fields() {
			fields = append(fields, v.Addr().Interface())
		}
		must(t, rows.Scan(fields...))
		all = append(all, *row)
	}
	must(t, rows.Err())
	return all
}

// A witness keeps what its Scan is given.
type witness struct{ Got string }

func (w *witness) Scan(src any) error {
	switch v := src.(type) {
	case time.Time:
		src = v.UTC()
	case float64:
		src = math.Float64bits(v)
	}
	w.Got = fmt.Sprintf("%T %v", src, src)
	return nil
}

type Stamps struct {
	CreatedAt *time.Time
	BornOn    *time.Time
}

// forPgx has no tags.
type forPgx struct {
	ID int64
	Stamps
	SeenAt     *time.Time
	WakesAt    *time.Time
	Small      *int16
	Ratio      *float64
	Total      *float64
	InStock    *bool
	FullName   *string
	Photo      []byte
	Notes      []byte
	Attributes map[string]any
	Token      *[16]byte
	Wait       *time.Duration
	Address    *netip.Prefix
	Mac        net.HardwareAddr
	Tags       []*string
	Days       []time.Time
	Grid       [][]int32
	Mood       *string
}

type mood string

func (m *mood) Scan(src any) error {
	*m = mood(strings.ToUpper(fmt.Sprint(src)))
	return nil
}

// forSqlc has json tags that are not the columns' names.
type forSqlc struct {
	ID        int64              `json:"id"`
	CreatedAt pgtype.Timestamp   `json:"createdAt"`
	BornOn    pgtype.Date        `json:"bornOn"`
	SeenAt    pgtype.Timestamptz `json:"seenAt"`
	EndsAt    pgtype.Timestamptz `json:"endsAt"`
	WakesAt   pgtype.Time        `json:"wakesAt"`
	Small     pgtype.Int2        `json:"small"`
	Ratio     pgtype.Float8      `json:"ratio"`
	Total     pgtype.Numeric     `json:"total"`
	InStock   pgtype.Bool        `json:"inStock"`
	FullName  pgtype.Text        `json:"fullName"`
	Photo     []byte             `json:"photo"`
	Document  []byte             `json:"document"`
	Token     pgtype.UUID        `json:"token"`
	Wait      pgtype.Interval    `json:"wait"`
	Flags     pgtype.Bits        `json:"flags"`
	Spot      pgtype.Point       `json:"spot"`
	Tags      []pgtype.Text      `json:"tags"`
	Days      []pgtype.Date      `json:"days"`
	Mood      *mood              `json:"mood"`
}

type forSqlx struct {
	ID      int                `db:"id" json:"number"`
	Created sql.NullTime       `db:"created_at"`
	Born    sql.Null[string]   `db:"born_on"`
	Seen    *time.Time         `db:"seen_at"`
	Tiny    sql.NullInt32      `db:"small"`
	Ratio   sql.NullFloat64    `db:"ratio"`
	Sum     *string            `db:"total"`
	Stocked sql.NullBool       `db:"in_stock"`
	Name    sql.NullString     `db:"full_name" json:"-"`
	Photo   *string            `db:"photo"`
	Doc     sql.Null[[]byte]   `db:"document"`
	Token   uuid.NullUUID      `db:"token"`
	Wait    sql.NullString     `db:"wait"`
	Tags    sql.NullString     `db:"tags"`
	Grid    sql.NullString     `db:"grid"`
	Notes   []byte             `db:"notes"`
	Ends    pgtype.Timestamptz `db:"ends_at"`
}

type witnesses struct {
	A witness `db:"id"`
	B witness `db:"created_at"`
	C witness `db:"born_on"`
	D witness `db:"seen_at"`
	E witness `db:"ends_at"`
	F witness `db:"ratio"`
	G witness `db:"total"`
	H witness `db:"in_stock"`
	I witness `db:"full_name"`
	J witness `db:"photo"`
	K witness `db:"document"`
	L witness `db:"token"`
	M witness `db:"wait"`
	N witness `db:"tags"`
	O witness `db:"wakes_at"`
}

func collect[T any](t *testing.T, conn *pgx.Conn, columns string) []T {
	rows, _ := conn.Query(t.Context(), "SELECT "+columns+" FROM things ORDER BY id")
	all, err := pgx.CollectRows(rows, pgx.RowToStructByName[T])
	must(t, err)
	return all
}

func TestAsPostgresDriversScan(t *testing.T) {
	db := pgtest.New(t)
	db.Exec(`CREATE TYPE mood AS ENUM ('calm', 'keen');
		CREATE TABLE things (id bigint PRIMARY KEY, created_at timestamp, born_on date, seen_at timestamptz, ends_at timestamptz, wakes_at time,
			small smallint, ratio float8, total numeric, in_stock bool, full_name text, photo bytea, notes text, attributes jsonb, document json,
			token uuid, wait interval, address inet, mac macaddr, flags varbit, spot point, tags text[], days date[], grid int[][], mood mood);
		INSERT INTO things VALUES
			(1, '2024-02-29 01:02:03.456789', '1999-12-31', '2024-06-01 12:00:00+05:45', 'infinity', '04:05:06.7',
			 -7, 0.1, 12.50, true, 'Zoë "Z" \', '\x00ff10', 'abcd', '{"a": ["b"]}', '{"a":  1}',
			 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '1 year 2 mons -3 days 04:05:06.7', '10.0.0.1', '08:00:2b:01:02:03', B'10110', '(1.5,2)',
			 '{plain,"two words","q\"\\",NULL,"null",""}', '{2024-01-01,2024-01-02}', '{{1,2},{3,4}}', 'keen'),
			(2, '0044-03-15 12:00:00 BC', '12345-02-03', '0001-01-01 00:00:00+00 BC', '-infinity', '00:00',
			 0, '-Infinity', 'NaN', false, '', '', '', '{}', 'null',
			 '00000000-0000-0000-0000-000000000000', '-1 day -00:00:00.000001', '2001:db8::/32', '00:00:00:00:00:00', B'', '(0,0)',
			 '{}', '{}', '{{1}}', 'calm');
		INSERT INTO things (id, document, wait, total) VALUES (3, '"abcd"', '0', 100), (4, NULL, NULL, NULL), (5, NULL, '-13 mons 1 day 100:00:10', -0.5)`)
	events := capture(t, postgres.New(postgres.Config{URL: db.URL}), func() {
		db.Exec("CREATE TEMP TABLE more AS TABLE things; UPDATE more SET id = id + 10; INSERT INTO things SELECT * FROM more ORDER BY id")
	})

	conn, err := pgx.Connect(t.Context(), db.URL)
	must(t, err)
	defer conn.Close(t.Context())
	compare(t, events, collect[forPgx](t, conn, `id, created_at, born_on, seen_at, wakes_at, small, ratio, total, in_stock, full_name,
		photo, notes, attributes, token, wait, address, mac, tags, days, grid, mood`))
	compare(t, events, collect[forSqlc](t, conn, `id, created_at, born_on, seen_at, ends_at, wakes_at, small, ratio, total, in_stock, full_name,
		photo, document, token, wait, flags, spot, tags, days, mood`))

	pool, err := sql.Open("pgx", db.URL)
	must(t, err)
	defer pool.Close()
	compare(t, events, scanAll[forSqlx](t, pool, "things"))
	compare(t, events, scanAll[witnesses](t, pool, "things"))
}

func TestRangesAsPgxScans(t *testing.T) {
	type booking struct {
		ID     int
		During pgtype.Range[pgtype.Timestamptz]
		Days   *pgtype.Range[time.Time]
		Price  pgtype.Range[pgtype.Numeric]
		Seats  pgtype.Multirange[pgtype.Range[int32]]
		Rows   []pgtype.Range[pgtype.Int8]
	}
	db := pgtest.New(t)
	db.Exec(`CREATE TABLE things (id int PRIMARY KEY, during tstzrange, days daterange, price numrange, seats int4multirange, rows int8range[]);
		INSERT INTO things VALUES
			(1, '[2024-06-01 12:00:00.5+05:45,infinity]', '[2024-01-01,2024-02-29]', '(-1.50,2]', '{[1,3),[7,)}', '{"[1,2]",empty}'),
			(2, '(,)', 'empty', '(,0)', '{}', '{}'), (3, NULL, NULL, NULL, NULL, NULL)`)
	events := capture(t, postgres.New(postgres.Config{URL: db.URL}), func() {})
	conn, err := pgx.Connect(t.Context(), db.URL)
	must(t, err)
	defer conn.Close(t.Context())
	compare(t, events, collect[booking](t, conn, "*"))
}

// A settings is the usual Scan for a JSON column, which takes only what its driver gives.
type settings struct{ Theme string }

func (s *settings) Scan(src any) error {
	if src == nil {
		return nil
	}
	return json.Unmarshal(src.([]byte), s)
}

type forMySQL struct {
	ID       uint64           `db:"id"`
	Active   sql.NullBool     `db:"active"`
	Visible  *bool            `db:"visible"`
	Created  sql.NullTime     `db:"created_at"`
	Born     *time.Time       `db:"born_on"`
	Seen     *time.Time       `db:"seen_at"`
	Lap      sql.NullString   `db:"lap"`
	Year     sql.NullInt16    `db:"made_in"`
	Total    sql.NullFloat64  `db:"total"`
	Ratio    *float32         `db:"ratio"`
	Name     []byte           `db:"name"`
	Code     *string          `db:"code"`
	Token    *uuid.UUID       `db:"token"`
	Flags    []byte           `db:"flags"`
	Size     sql.NullString   `db:"size"`
	Settings settings         `db:"settings"`
	List     *json.RawMessage `db:"list"`
}

type mySQLWitnesses struct {
	A witness `db:"made_in"`
	B witness `db:"created_at"`
	C witness `db:"lap"`
	D witness `db:"total"`
	E witness `db:"name"`
	F witness `db:"code"`
	G witness `db:"flags"`
	H witness `db:"size"`
}

func TestAsMySQLsDriverScans(t *testing.T) {
	for _, kind := range []testenv.Kind{testenv.MySQL, testenv.MariaDB} {
		t.Run(string(kind), func(t *testing.T) {
			u, err := url.Parse(kind.URL(t))
			must(t, err)
			config := driver.NewConfig()
			config.Passwd, _ = u.User.Password()
			config.User, config.Net, config.Addr, config.ParseTime = u.User.Username(), "tcp", u.Host, true
			config.Params = map[string]string{"sql_mode": "''", "time_zone": "'+00:00'"}
			connector, err := driver.NewConnector(config)
			must(t, err)
			db := sql.OpenDB(connector)
			defer db.Close()
			exec := func(statement string) {
				_, err := db.ExecContext(t.Context(), statement)
				must(t, err)
			}
			name := "w" + strings.ToLower(rand.Text()[:12])
			exec("CREATE DATABASE " + name)
			defer exec("DROP DATABASE " + name)
			exec("CREATE TABLE " + name + `.things (id bigint unsigned PRIMARY KEY, active boolean, visible tinyint, created_at datetime(6), born_on date,
				seen_at timestamp(3) NULL, lap time, made_in year, total decimal(8,2), ratio float, name varchar(20), code varbinary(8), token binary(16),
				flags bit(10), size enum('s','m'), settings json, list json)`)
			insert := func(first uint64) {
				exec(fmt.Sprintf(`INSERT INTO %s.things VALUES
					(%d, true, 0, '2024-02-29 01:02:03.456789', '1999-12-31', '2024-06-01 12:00:00.5', '-838:59:59', 2024, 12.50, 0.1, 'abcd', x'00ff', '0123456789abcdef',
					 b'1000000001', 'm', '{"Theme": "dark"}', '[1]'),
					(%d, false, 1, '0000-00-00 00:00:00', '0000-00-00', NULL, '00:00:00', 1901, 0, 0, '', '', NULL, 0, 's', '{}', '"abcd"')`, name, first, first+1))
				exec(fmt.Sprintf("INSERT INTO %s.things (id) VALUES (%d)", name, first+2))
			}
			insert(1)
			u.Path = "/" + name
			events := capture(t, mysql.New(mysql.Config{URL: u.String()}), func() { insert(math.MaxUint64 - 2) })
			compare(t, events, scanAll[forMySQL](t, db, name+".things"))
			compare(t, events, scanAll[mySQLWitnesses](t, db, name+".things"))
		})
	}
}
