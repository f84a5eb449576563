package verticasink

import (
	"errors"
	"strings"
	"testing"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/verticatest"
)

// sendAs delivers a change through a sink of its own, as after a restart.
func (f *fixture) sendAs(name, log, source string, c event.Change) error {
	settings := config(f.DB, f.Addr(), "")
	settings.Name = name
	sink := New(settings)
	defer sink.Close()
	events := f.transaction(c)
	events[0].Source, events[0].History = source, event.NewHistory(log, "run", 0)
	return sink.OnEvents(f.t.Context(), events)
}

func TestATableHasOneOwner(t *testing.T) {
	f := newFixture(t, verticatest.Any(t), "")
	s := schema(event.Column{Name: "v"})
	truncate := event.Change{Op: event.Truncate, Schema: s}
	takes := func(name, log, source string, c event.Change) {
		t.Helper()
		if err := f.sendAs(name, log, source, c); err != nil {
			t.Fatal(err)
		}
	}
	refuses := func(want, name, log, source string) {
		t.Helper()
		for _, c := range []event.Change{truncate, put(schema(event.Column{Name: "w"}), 1, `"w":"b"`)} {
			if err := f.sendAs(name, log, source, c); !consumer.IsFatal(err) || !strings.Contains(err.Error(), want) {
				t.Errorf("%s from %q in %s: got %v, want a fatal error with %q", c.Op, source, log, err, want)
			}
		}
	}
	takes("a", "log", "east", put(s, 1, `"v":"a"`))
	refuses(`already holds table "t" of source "east"`, "a", "log", "west")
	refuses(`already holds table "t" of source "east"`, "b", "log", "")
	refuses("another data directory", "b", "other", "east")
	takes("renamed", "log", "east", put(s, 2, `"v":"a"`))
	f.expect(`{"id":1,"v":"a"}`, `{"id":2,"v":"a"}`)

	takes("a", "new", "east", truncate)
	refuses("another data directory", "renamed", "log", "east")
	f.expect()

	f.Exec("DELETE FROM $.walrill_tables")
	takes("b", "one", "", put(s, 3, `"v":"b"`))
	takes("c", "two", "", put(s, 4, `"v":"c"`))
	refuses(`already holds the host's table "t"`, "a", "new", "east")
	f.expect(`{"id":3,"v":"b"}`, `{"id":4,"v":"c"}`)
}

func TestAClaimDoesNotCommitHalfATransaction(t *testing.T) {
	f := newFixture(t, verticatest.Any(t), "buffer_bytes=1")
	events := f.transaction(put(schema(event.Column{Name: "v"}), 1, `"v":"a"`), event.Change{Op: event.Truncate, Table: "new"})
	if err := f.sink.OnEvents(t.Context(), events); !errors.Is(err, errStartOver) {
		t.Fatalf("got %v", err)
	}
	f.expect()
	if err := f.sink.OnEvents(t.Context(), events); err != nil {
		t.Fatal(err)
	}
	f.expect(`{"id":1,"v":"a"}`)
}
