package mysql

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/conn/myconn"
	"github.com/walrill/walrill/internal/testing/mytest"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/mysql/internal/binlog"
)

// A script takes a run through its steps one at a time, with no database: the
// test gives the binlog's events and the server's answers, and reads the commits.
// Every table is (id tinyint PRIMARY KEY, v tinyint), and db.t is the only one listed.
type script struct {
	sources.Log // the methods that are not below are not called
	t           *testing.T
	server      *mytest.Server
	run         *run
	state       sources.State
	lines       []string
}

var tableT = myconn.Table{Database: "db", Name: "t"}

func newScript(t *testing.T, query string) *script {
	s := &script{t: t, server: mytest.New(t, false), state: sources.State{}}
	on := s.server.On
	on("SHOW GLOBAL VARIABLES", mytest.Row{"lower_case_table_names", "0"})
	on("information_schema.character_sets", mytest.Row{63, "binary", "binary", 1})
	on("table_rows", mytest.Row{"db", "t", "InnoDB", 0, "", "BASE TABLE"})
	on("SELECT table_type", mytest.Row{"BASE TABLE"})
	on("SELECT engine", mytest.Row{"InnoDB"})
	on("ordinal_position", mytest.Row{"id", "tinyint", "tinyint", "NO", nil, 3, 0, "PRI", nil, 1, "", ""}, mytest.Row{"v", "tinyint", "tinyint", "NO", nil, 3, 0, "", nil, 1, "", ""})
	on("SHOW INDEX", mytest.Row{"t", 0, "PRIMARY", 1, "id", "A", 0, nil, nil, "", "BTREE"})
	on("CURRENT_USER", mytest.Row{"u@%"})
	for _, words := range []string{"LIMIT 0", "`t` LIMIT 1", "key_column_usage", "SHOW PROCESSLIST", "START TRANSACTION", "COMMIT", "walrill row", "triggers", "walrill_tables", "column_type, column_default"} {
		on(words)
	}
	s.binlogEndsAt(0)
	srv, err := s.source(query).connect(t.Context())
	s.must(err)
	s.run = newRun(srv, s)
	s.run.feed = &binlog.Feed{Batches: make(chan *binlog.Batch, 100)}
	s.run.at = binlog.Place{File: "b.1"}
	t.Cleanup(s.run.deactivate)
	return s
}

func (s *script) source(query string) *Source {
	source := New(Config{URL: "mysql://u@localhost/db?tls=off&snapshot_readers=1&" + query})
	s.must(source.invalid)
	source.settings.dialContext = s.server.Dial
	return source
}

func (s *script) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *script) binlogEndsAt(offset int) {
	s.server.On("BINARY LOG STATUS", mytest.Row{"b.1", offset, "", ""})
}

func (s *script) State() sources.State    { return s.state }
func (s *script) Logger() *slog.Logger    { return slog.New(slog.DiscardHandler) }
func (s *script) Report(sources.Progress) {}
func (s *script) Reached(sources.Mark)    { s.lines = append(s.lines, "caught up") }
func (s *script) Vet(*event.Change) error { return nil }
func (s *script) MayReload() bool         { return false }

func (s *script) ReportSnapshots(iter.Seq[sources.TableSnapshot]) {}
func (s *script) ReportBacklog(sources.Backlog)                   {}

func (s *script) WatchBacklog(time.Duration, func(context.Context) (sources.Backlog, error)) {}

func (s *script) HoldBack(table string, cause error) {
	s.lines = append(s.lines, fmt.Sprint("hold ", table, " ", cause != nil))
}

func (s *script) Notify(_ context.Context, kind event.NoticeKind, _ string) error {
	s.lines = append(s.lines, kind.String())
	return nil
}

func (s *script) Commit(_ context.Context, b sources.Batch) (event.Position, error) {
	short := strings.NewReplacer(`{"id":`, " ", `,"v":`, ":", "}", "")
	for _, c := range b.Changes {
		if c.Op == event.DDL && c.DDL.Truncates {
			s.lines = append(s.lines, "truncate")
		}
		if c.Op.OfTable() {
			continue
		}
		s.lines = append(s.lines, c.Op.String()+short.Replace(string(c.Before)+string(c.After)))
	}
	for key, value := range b.Put {
		s.state[key] = bytes.Clone(value)
	}
	for _, key := range b.Delete {
		delete(s.state, key)
	}
	return 0, nil
}

// expect compares what has happened since the last call, with rows as id:v.
func (s *script) expect(want string) {
	s.t.Helper()
	if got := strings.Join(s.lines, ", "); got != want {
		s.t.Fatalf("got  %s\nwant %s", got, want)
	}
	s.lines = nil
}

// rows returns the events of a change. Each image is two bytes: id and v.
func rows(table string, op event.Op, images ...byte) []*binlog.Event {
	var body []byte
	for image := range slices.Chunk(images, 2) {
		body = append(append(body, 0), image...)
	}
	return []*binlog.Event{
		{Kind: binlog.TableMap, Body: []byte("\x02db\x00\x01" + table + "\x00\x02\x01\x01\x00\x00\x04\x05\x02id\x01v\x08\x01\x00")},
		{Kind: binlog.Rows, Op: op, Body: body},
	}
}

func statement(text string) []*binlog.Event {
	return []*binlog.Event{{Kind: binlog.Statement, Query: &binlog.Query{Text: []byte(text), Database: "db"}}}
}

// transact streams a transaction that takes 10 bytes of the binlog.
func (s *script) transact(last binlog.Event, parts ...[]*binlog.Event) error {
	last.Last, last.End = true, binlog.Place{File: "b.1", Offset: s.run.at.Offset + 10}
	for _, e := range append(slices.Concat(parts...), &last) {
		e = e.Clone()
		defer clear(e.Body) // as the feed reuses it
		s.run.feed.Batches <- &binlog.Batch{Events: []binlog.Event{*e}}
	}
	return s.run.event(s.t.Context(), &binlog.Event{Kind: binlog.Begin, Header: new(binlog.Header)})
}

func (s *script) commit(parts ...[]*binlog.Event) {
	s.t.Helper()
	s.must(s.transact(binlog.Event{Kind: binlog.Commit}, parts...))
}

// copy goes on until the run must wait for the stream, or has committed rows.
func (s *script) copy() {
	s.t.Helper()
	for lines := len(s.lines); len(s.lines) == lines; {
		s.settle()
		more, err := s.run.copyStep(s.t.Context())
		s.must(err)
		if read := s.run.splitRead(); read != nil {
			<-read
		} else if !more {
			return
		}
	}
}

func (s *script) reconcile() {
	s.t.Helper()
	s.must(s.run.reconcile(s.t.Context(), true, false, true))
	s.must(s.run.commit(s.t.Context()))
	s.settle()
}

func (s *script) settle() {
	s.t.Helper()
	for s.run.canSettle() {
		s.must(s.run.settle(s.t.Context()))
	}
}
