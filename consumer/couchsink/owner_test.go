package couchsink

import (
	"testing"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/couch/couchtest"
)

func TestASecondSourceIsRefused(t *testing.T) {
	for name, c := range map[string]struct {
		insert event.Change
		want   string
	}{
		"documents": {doc(event.Read, "orders", "a", `"n":1`), `{"_id":"a","n":1}`},
		"rows":      {row("_o/r+d%e:r?s", `{"id":1}`, `{"n":1}`), `{"_id":"%5Fo/r+d%25e%3Ar?s:1","n":1}`},
	} {
		t.Run(name, func(t *testing.T) {
			db := couchtest.Shared(t).Temp(couchtest.Name())
			from := func(log, source string) *feeder {
				f := feed(t, db.URL(""))
				f.name, f.last.Source, f.last.History = log, source, event.NewHistory(log, "run", 0)
				return f
			}
			truncate := event.Change{Op: event.Truncate, Table: c.insert.Table, Schema: c.insert.Schema}
			first := from("log", "east")
			first.send(c.insert)
			for _, change := range []event.Change{c.insert, truncate} {
				from("log", "west").halt(`of source "east", and cannot also hold`, change)
				from("log", "").halt("cannot also hold the host's", change)
				from("new", "east").halt("another data directory", change)
			}
			holds(t, db, c.want)
			from("log", "east").send(truncate)
			holds(t, db)

			db.Do("DELETE", db.Path+"/_local/walrill-cursor-log", "")
			from("new", "east").send(c.insert)
			first.halt("another data directory", truncate)
			holds(t, db, c.want)
		})
	}
}

func TestHostsShareATable(t *testing.T) {
	db := couchtest.Shared(t).Temp(couchtest.Name())
	for _, host := range []string{"a", "b"} {
		f := feed(t, db.URL(""))
		f.name, f.last.History = host, event.NewHistory(host, "run", 0)
		f.send(row("t", host, `{}`))
	}
	holds(t, db, `{"_id":"t:a"}`, `{"_id":"t:b"}`)
}

func TestTwoLogsStartAtOnce(t *testing.T) {
	db := couchtest.Shared(t).Temp(couchtest.Name())
	a, b := feed(t, db.URL("")), feed(t, db.URL(""))
	a.last.Source, b.last.Source = "shop", "shop"
	b.name, b.last.History = "other", event.NewHistory("other", "run", 0)
	insert := row("t", `{"id":1}`, `{}`)
	a.refuse("position 2", insert, row("t", `{"id":2}`, "no JSON")) // a claim, and no cursor yet
	b.send(insert)
	a.send(insert)
	a.halt("another data directory", insert)
}
