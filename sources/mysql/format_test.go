package mysql

import (
	"testing"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/formattest"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/mysql/internal/binlog"
	"github.com/walrill/walrill/sources/mysql/internal/myconn"
	"github.com/walrill/walrill/sources/mysql/internal/myrow"
)

// The states in the fixture of format 1 mean what they did when they were saved.
func TestFormat1(t *testing.T) {
	orders := myconn.Table{Database: "fixture", Name: "orders"}
	tables := map[myconn.Table]*table{orders: {
		Table:   orders,
		Columns: map[string]column{"id": {Type: "int"}, "item": {Type: "varchar(20)", Nullable: true}, "total": {Type: "decimal(10,2)", Nullable: true}},
		Schema: &event.Schema{System: "mysql", Database: "fixture", Name: "orders", Key: []string{"id"}, Columns: []event.Column{
			{Name: "id", Type: event.Int, Native: "int", Precision: 32},
			{Name: "item", Type: event.Text, Native: "varchar(20)", Precision: 20, Nullable: true},
			{Name: "total", Type: event.Decimal, Native: "decimal(10,2)", Precision: 10, Scale: 2, Nullable: true},
		}},
	}}
	snapshot := []*job{{
		ID: 1, Snapshot: 1, Table: orders, Withheld: true,
		After: myrow.Key{[]byte("\x80\x00\x00\x00\x00\x00\x00\x04")}, Order: "`id` int", Rows: 4, Estimate: 6,
	}}
	incremental := []*job{{
		ID: 2, Snapshot: 2, Table: orders, Incremental: true, Where: "(id > 1\n)",
		After: myrow.Key{[]byte("\x80\x00\x00\x00\x00\x00\x00\x05")}, Order: "`id` int", Rows: 4, Estimate: 6,
	}}
	at := func(offset uint64) binlog.Place { return binlog.Place{File: "binlog.000001", Offset: offset} }
	for name, want := range map[string]struct {
		position position
		jobs     []*job
	}{
		"mariadb-streaming": {
			position: position{
				Server: "1", GTIDs: new("0-1-64"),
				Place: at(14480), Witness: binlog.Witness{Place: at(14212), Sum: 3959150445},
			},
		},
		"mariadb-snapshot": {
			position: position{
				Server: "1", GTIDs: new("0-1-61"),
				Place: at(13637), Witness: binlog.Witness{Place: at(4), Sum: 1798212002},
			},
			jobs: snapshot,
		},
		"mariadb-incremental": {
			position: position{
				Server: "1", GTIDs: new("0-1-61"),
				Place: at(13637), Witness: binlog.Witness{Place: at(4), Sum: 1798212002},
			},
			jobs: incremental,
		},
		"mysql-streaming": {
			position: position{
				Server: "a45b22cf-0076-11f2-9508-02fc00000001", GTIDs: new("a45b22cf-0076-11f2-9508-02fc00000001:1-66"),
				Place: at(18039), Witness: binlog.Witness{Place: at(17720), Sum: 407332492},
			},
		},
		"mysql-snapshot": {
			position: position{
				Server: "a45b22cf-0076-11f2-9508-02fc00000001", GTIDs: new("a45b22cf-0076-11f2-9508-02fc00000001:1-63"),
				Place: at(17060), Witness: binlog.Witness{Place: at(4), Sum: 1798212000},
			},
			jobs: snapshot,
		},
		"mysql-incremental": {
			position: position{
				Server: "a45b22cf-0076-11f2-9508-02fc00000001", GTIDs: new("a45b22cf-0076-11f2-9508-02fc00000001:1-63"),
				Place: at(17060), Witness: binlog.Witness{Place: at(4), Sum: 1798212000},
			},
			jobs: incremental,
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := formattest.Load(t, 1, name, func(log sources.Log) (*run, error) {
				r := &run{log: log, tables: map[myconn.Table]*table{}, queue: queue{withheld: map[myconn.Table]*job{}}}
				return r, r.load()
			})
			formattest.Equal(t, got.position, want.position)
			formattest.Equal(t, got.tables, tables)
			formattest.Equal(t, got.jobs, want.jobs)
		})
	}
}
