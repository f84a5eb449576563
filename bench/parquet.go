package main

import (
	"crypto/md5"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/parquet-go/parquet-go"
	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/bench/harness"
	"github.com/walrill/walrill/consumer/parquetsink"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/lakerow"
)

// parquetSuite measures the Parquet destination with its default settings, from a
// log in the page cache to synced files. The rows are those of the postgres suite.
//
// The peer is parquet-go with the same options, writing the same twelve columns to
// one synced file. It is given them in memory, as its own values. It runs as the
// library does by default, on one core, and again with a row group on each core,
// as the destination does.
func parquetSuite() harness.Suite {
	const oneCore, allCores = "parquet-go", "parquet-go on every core"
	return harness.Suite{
		Name:  "parquet",
		About: "The Parquet destination, beside its library alone.",
		Cases: []harness.Case{{
			Name: "log", Title: "Log to Parquet", Unit: harness.Rate("rows"),
			Targets: []harness.Target{harness.Times(0.7, oneCore), harness.Beside(allCores)},
			Ours:    logToParquet,
			Peers:   []harness.Contender{{Name: oneCore, Measure: columnsToParquet(1)}, {Name: allCores, Measure: columnsToParquet(runtime.GOMAXPROCS(0))}},
		}},
	}
}

var lakeOrders = &event.Schema{Key: []string{"id"}, Columns: []event.Column{
	{Name: "id", Type: event.Int, Precision: 64}, {Name: "customer", Type: event.Int, Precision: 32},
	{Name: "total", Type: event.Decimal, Precision: 10, Scale: 2}, {Name: "placed", Type: event.TimestampTZ},
	{Name: "paid", Type: event.Bool}, {Name: "note", Type: event.Text},
}}

func lakeRows(r *harness.Run) int { return r.Size(100_000, 3_000_000) }

func lakeOrder(i int) []byte {
	placed := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(i) * 1_234_567 * time.Microsecond)
	note := md5.Sum([]byte(strconv.Itoa(i)))
	return fmt.Appendf(nil, `{"id":%d,"customer":%d,"total":%d.%02d,"placed":%q,"paid":%t,"note":%q}`,
		i, i%100_000, i%99_999/100, i%99_999%100, placed.Format(time.RFC3339Nano), i%2 == 0, hex.EncodeToString(note[:]))
}

func logToParquet(r *harness.Run) (float64, error) {
	eng, err := walrill.Open(filepath.Join(r.Dir, "data"), walrill.Options{Durability: walrill.LogOnly, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return 0, err
	}
	defer eng.Close()
	rows, batch := lakeRows(r), make([]walrill.Change, 1000)
	for i := 0; i < rows; {
		for j := range batch {
			i++
			batch[j] = walrill.Change{Op: walrill.Insert, Table: "orders", Schema: lakeOrders, Key: fmt.Appendf(nil, `{"id":%d}`, i), After: lakeOrder(i)}
		}
		if _, err := eng.Append(r.Context(), batch...); err != nil {
			return 0, err
		}
	}
	if err := eng.Sync(r.Context()); err != nil {
		return 0, err
	}
	sink := parquetsink.New(parquetsink.Config{URL: "parquet:" + r.Dir, SpoolDir: r.Dir})
	defer sink.Close()
	rate, err := r.Rate(rows, func() error { return eng.Consume(r.Context(), "lake", sink, walrill.UntilEnd()) })
	return rate, errors.Join(err, checkParquet(r, filepath.Join(r.Dir, "orders/*/*.parquet"), rows))
}

// checkParquet counts the rows of the files that match pattern, and notes their size.
func checkParquet(r *harness.Run, pattern string, want int) error {
	paths, _ := filepath.Glob(pattern)
	var rows, size int64
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		info, err := f.Stat()
		if err != nil {
			return err
		}
		file, err := parquet.OpenFile(f, info.Size())
		if err != nil {
			return err
		}
		rows, size = rows+file.NumRows(), size+info.Size()
	}
	if rows != int64(want) {
		return fmt.Errorf("the files have %d rows, want %d", rows, want)
	}
	r.Notef("%.1f bytes a row", float64(size)/float64(rows))
	return nil
}

// readyColumns returns what the destination would write of so many rows.
func readyColumns(rows int) (fields []lakerow.Field, columns [][]parquet.Value, err error) {
	own := func(name string, kind lakerow.Kind) lakerow.Field {
		return lakerow.Field{Name: name, Type: lakerow.Type{Kind: kind}, Required: kind != lakerow.JSON}
	}
	fields = []lakerow.Field{
		own("_op", lakerow.String), own("_position", lakerow.Long), own("_time", lakerow.TimestampTZ),
		own("_unchanged", lakerow.JSON), own("_before", lakerow.JSON), own(lakerow.Unfit, lakerow.JSON),
	}
	unfit := len(fields) - 1
	for i, c := range lakeOrders.Columns {
		fields = append(fields, lakerow.Field{Name: c.Name, Type: lakerow.TypeOf(&c), Column: &lakeOrders.Columns[i]})
	}
	codec, row, op := lakerow.NewCodec(fields, unfit), make(parquet.Row, len(fields)), []byte("insert")
	for range fields {
		columns = append(columns, make([]parquet.Value, rows))
	}
	position, began := int64(0), time.Now().UnixMicro()
	for i := range rows {
		image := lakeOrder(i + 1)
		if err := codec.Decode(row, image, event.ImageAfter, nil); err != nil {
			return nil, nil, err
		}
		position += int64(len(image))
		row[0], row[1], row[2] = parquet.ByteArrayValue(op), parquet.Int64Value(position), parquet.Int64Value(began+int64(i/1000*1000))
		for c, v := range row {
			columns[c][i] = fields[c].At(c, v)
		}
	}
	return fields, columns, nil
}

func columnsToParquet(cores int) harness.Measure {
	const groupRows, batchRows = 100_000, 1000
	return func(r *harness.Run) (float64, error) {
		rows, path := lakeRows(r), filepath.Join(r.Dir, "orders.parquet")
		fields, columns, err := readyColumns(rows)
		if err != nil {
			return 0, err
		}
		f, err := os.Create(path)
		if err != nil {
			return 0, err
		}
		defer f.Close()
		fill := func(group *parquet.ConcurrentRowGroupWriter, start int) error {
			for c, to := range group.ColumnWriters() {
				for batch := range slices.Chunk(columns[c][start:start+groupRows], batchRows) {
					if _, err := to.WriteRowValues(batch); err != nil {
						return err
					}
				}
			}
			return group.Flush()
		}
		rate, err := r.Rate(rows, func() error {
			w := lakerow.NewWriter(f, lakerow.Schema(fields))
			groups := make([]*parquet.ConcurrentRowGroupWriter, cores)
			for i := range groups {
				groups[i] = w.BeginRowGroup()
			}
			for start := 0; start < rows; start += cores * groupRows {
				var fillers errgroup.Group
				wave := groups[:min(cores, (rows-start)/groupRows)]
				for i, group := range wave {
					fillers.Go(func() error { return fill(group, start+i*groupRows) })
				}
				if err := fillers.Wait(); err != nil {
					return err
				}
				for _, group := range wave {
					if _, err := group.Commit(); err != nil {
						return err
					}
				}
			}
			return errors.Join(w.Close(), f.Sync())
		})
		return rate, errors.Join(err, checkParquet(r, path, rows))
	}
}
