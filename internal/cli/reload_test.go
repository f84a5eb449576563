package cli

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/sources"
)

func init() {
	endpoint.Sources = append(endpoint.Sources, endpoint.SourceKind{Schemes: []string{"fickle"}, Example: "fickle://server", Open: openFickle})
}

// openFickle opens a database that sends a truncate whenever its server is
// another, and cannot capture the table that the parameter "hold" names.
func openFickle(rawURL string) (sources.Source, error) {
	u, err := params.ParseURL(rawURL, "fickle")
	if err != nil {
		return nil, err
	}
	switch u.Host {
	case "hostile":
		return openHostile(rawURL)
	case "wide":
		return openWide(rawURL)
	}
	return sources.Func(func(ctx context.Context, log sources.Log) error {
		if was := string(log.State()["server"]); was != u.Host {
			if policy := sources.LossPolicy(u.Query().Get("on_lost_history")); was != "" {
				if err := policy.Replaced(ctx, log, "it was "+was); err != nil {
					return err
				}
			}
			reload := sources.Batch{Changes: []walrill.Change{{Op: walrill.Truncate, Table: u.Host}}, Put: sources.State{"server": []byte(u.Host)}}
			if _, err := log.Commit(ctx, reload); err != nil {
				return err
			}
		}
		if table := u.Query().Get("hold"); table != "" {
			log.HoldBack(table, errors.New("it has no key"))
		}
		for {
			log.Reached(log.Mark())
			select {
			case <-log.Waiting():
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}), nil
}

func TestConsentToAReloadHoldsOnce(t *testing.T) {
	s := newSandbox(t)
	run := func(status int, server string) (stdout, stderr string) {
		return s.run(status, "run --once --from fickle://"+server+" --dir", s.path("it's here"))
	}
	run(0, "first")
	var stdout, stderr string
	for range 2 {
		if stdout, stderr = run(1, "second"); stdout != "" {
			t.Fatalf("a stranger's changes were delivered: %s", stdout)
		}
	}
	s.obey(stderr, "walrill source reload")
	stdout, _ = run(0, "second")
	s.contains(stdout, `"table":"second"`)

	run(1, "third")
	stdout, _ = run(0, "third?on_lost_history=reload")
	s.contains(stdout, `"table":"third"`)
}

func TestHeldTableIsLoud(t *testing.T) {
	s := newSandbox(t)
	stdout, stderr := s.run(1, "run --once --dir ~/d --from fickle://db?hold=notes")
	s.contains(stdout, `"table":"db"`)
	s.contains(stderr, "table notes is not captured: it has no key")
	stdout, _ = s.run(0, "status --dir ~/d")
	s.contains(stdout, "STUCK: source fickle: table notes is not captured")

	s.run(0, "run --once --dir ~/d --from fickle://db")
	if stdout, _ = s.run(0, "status --dir ~/d"); strings.Contains(stdout, "notes") {
		t.Errorf("the table is still held back:\n%s", stdout)
	}
}
