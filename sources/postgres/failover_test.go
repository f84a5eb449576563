package postgres

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/sources"
)

// awaitFindings waits until a check of the server says all of these.
func awaitFindings(t *testing.T, url string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		eventually(t, "the check says "+part, func() bool {
			report, err := New(Config{URL: url}).Check(t.Context())
			must(t, err)
			return strings.Contains(fmt.Sprint(report.Findings), part)
		})
	}
}

func needFailoverSlots(db *database) {
	if db.one(fmt.Sprint("SELECT current_setting('server_version_num')::int < ", version17)) == "t" {
		db.t.Skip("failover slots came with PostgreSQL 17")
	}
}

func TestAPromotedStandbyNeedsNoReload(t *testing.T) {
	t.Parallel()
	primary, standby := testenv.StartServer(t, testenv.Postgres), testenv.NewServer(t, testenv.Postgres)
	db := openDatabase(t, primary.URL)
	needFailoverSlots(db)
	db.exec(plainTable + "INSERT INTO t VALUES (1); CREATE ROLE app LOGIN REPLICATION PASSWORD 'cdc'")
	asApp := strings.NewReplacer("//postgres:", "//app:").Replace
	data := filepath.Join(standby.Dir, "data")
	must(t, exec.Command(filepath.Join(testenv.Postgres.Prefix(t), "bin", "pg_basebackup"),
		"-d", primary.URL, "-D", data, "-c", "fast", "--no-sync", "-R", "-C", "-S", "second").Run())
	if os.Geteuid() == 0 {
		must(t, exec.Command("chown", "-R", "nobody", data).Run())
	}
	standby.Start()
	next := openDatabase(t, standby.URL)
	awaitFindings(t, asApp(primary.URL), "no standby copies", "SET synchronized_standby_slots = 'second'")
	awaitFindings(t, asApp(standby.URL), "SET sync_replication_slots = on", "SET hot_standby_feedback = on")

	next.exec("ALTER SYSTEM SET sync_replication_slots = on", "ALTER SYSTEM SET hot_standby_feedback = on", "SELECT pg_reload_conf()")
	db.exec("ALTER SYSTEM SET synchronized_standby_slots = 'second'", "SELECT pg_reload_conf()")
	both := fmt.Sprintf("postgres://postgres:cdc@127.0.0.1:%d,127.0.0.1:%d/postgres?sslmode=disable&target_session_attrs=primary", primary.Port, standby.Port)
	c := db.follow(Config{URL: both, OnLostHistory: sources.LossFail})
	eventually(t, "the standby has the slot", func() bool {
		db.exec("SELECT pg_current_xact_id(), pg_log_standby_snapshot()") // a copy lasts once the slot has moved on
		return next.one("SELECT count(*)"+ourSlot) == "1"
	})
	awaitFindings(t, asApp(primary.URL), "a standby copies the failover slots")
	awaitFindings(t, asApp(standby.URL), "can be promoted")
	db.exec("INSERT INTO t VALUES (2)")
	c.expect(`insert t {"id":2}`)

	// One change that only the old primary could have sent, and one of the new.
	c.stop()
	db.exec("INSERT INTO t VALUES (3)")
	eventually(t, "the standby has the row", func() bool { return next.one("SELECT count(*) FROM t") == "3" })
	primary.Kill()
	next.exec("SELECT pg_promote(true, 120)", "INSERT INTO t VALUES (4)")
	c.db = next
	c.start().expect(`insert t {"id":3}`, `insert t {"id":4}`)

	next.exec("ALTER SYSTEM SET synchronized_standby_slots = 'second'", "SELECT pg_reload_conf()")
	awaitFindings(t, standby.URL, "sends no change until a standby reads slot second")
}

func TestOnlyOurSlotBecomesAFailoverSlot(t *testing.T) {
	t.Parallel()
	for ours, want := range map[bool]string{true: "t", false: "f"} {
		db := newDatabase(t, plainTable)
		needFailoverSlots(db)
		if !ours {
			db.exec("SELECT pg_create_logical_replication_slot('" + db.name + "', 'pgoutput')")
		}
		c := db.follow(Config{Slot: db.name})
		c.stop()
		db.awaitIdleSlot()
		openDatabase(t, db.url.String()+"&replication=database").exec("ALTER_REPLICATION_SLOT " + db.name + " (FAILOVER false)")
		c.start().catchUp()
		if got := db.one("SELECT failover" + ourSlot); got != want {
			t.Errorf("failover is %s for a slot that is ours: %v", got, ours)
		}
	}
}

func TestALaterWriterEndsTheSessionsOfAnEarlierOne(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, plainTable)
	c := db.follow(Config{})
	settings, err := c.config.resolve()
	must(t, err)
	enter := func(epoch uint64) (*session, *conn) {
		ctx := contract.WithEpoch(t.Context(), epoch)
		s := &session{settings: settings, log: c.log}
		s.ctl, err = settings.connect(ctx, plainConn)
		must(t, err)
		t.Cleanup(s.ctl.close)
		must(t, s.endEarlierEpochs(ctx))
		stream, err := s.connect(ctx, replicationConn)
		must(t, err)
		t.Cleanup(stream.close)
		return s, stream
	}
	alive := func(c *conn) bool { return c.exec(context.Background(), "SELECT 1") == nil }
	first, firstStream := enter(1)
	stranger, err := settings.connect(t.Context(), plainConn)
	must(t, err)
	defer stranger.close()
	must(t, stranger.exec(t.Context(), "SELECT pg_advisory_lock_shared("+first.sourceKey()+", 1)"))
	second, secondStream := enter(2)
	eventually(t, "the first writer's sessions end", func() bool { return !alive(first.ctl) && !alive(firstStream) })
	enter(1)
	if enter(2); !alive(second.ctl) || !alive(secondStream) {
		t.Error("a writer that is no later ended the second's sessions")
	}
	if !alive(stranger) {
		t.Error("an application's session was ended for the keys of its own lock")
	}
}
