package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill/internal/conn/sqlitedb"
	"github.com/walrill/walrill/internal/testing/brokertest"
	"github.com/walrill/walrill/internal/testing/faultproxy"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/internal/testing/verticasim"
)

// patience bounds every wait. It is long, for a machine that is busy.
const patience = 3 * time.Minute

// The log is small, so that it turns over every minute and an outage overflows
// the online buffer.
const settings = `dir: data
segment_size: 256KiB
retain_bytes: 1MiB
online_buffer: 512KiB
drain_timeout: 5s
`

// A rig is the servers, the networks and the processes of one run.
type rig struct {
	t     *testing.T
	ctx   context.Context // ends at Ctrl-C and at the first failure
	abort context.CancelCauseFunc
	dir   string
	ports []int // given out

	sources   []*source
	targets   []target
	consumers []string
	webhook   *receiver
	warehouse *verticasim.Database // the Vertica target

	host      *process
	processes []*process // the host first
	victims   []victim
}

// A target is a database that must end equal to the sources.
type target struct {
	name string
	url  string // by way of no proxy
}

// build starts the servers and writes the config file.
func (r *rig) build() {
	simulator, err := verticasim.Start(r.ctx, verticasim.Options{Postgres: r.server("simulator", testenv.Postgres).URL})
	r.must(err)
	r.t.Cleanup(func() { _ = simulator.Close() }) // its storage is about to be removed

	config := settings + "sources:\n" + r.buildSources(simulator) + "consumers:\n" + r.buildConsumers(simulator)
	r.must(os.WriteFile(filepath.Join(r.dir, "walrill.yaml"), []byte(config), 0o600))
}

func (r *rig) buildSources(simulator *verticasim.Server) (config string) {
	shop, crm := r.mortalServer("shop", testenv.Postgres), r.mortalServer("crm", testenv.MySQL)
	docs, dw := couchURL(r.mortalServer("docs", testenv.CouchDB)), simulator.Database("dw")
	r.must(dw.Exec(r.ctx, "ALTER DATABASE DEFAULT SET HistoryRetentionTime = 86400"))
	r.must(dw.Exec(r.ctx, "ALTER DATABASE DEFAULT SET MergeOutInterval = 30")) // the writer commits faster than Vertica likes
	r.sources = []*source{
		{name: "shop", url: shop.URL, db: postgres(shop.URL), keys: 1000, ordered: true},
		{name: "crm", url: crm.URL, db: mysql(crm.URL), keys: 1000, ordered: true},
		{name: "docs", url: docs, db: r.couchDB(docs), keys: 500},
		// A poll scans every version of every row, and those pile up.
		{name: "dw", url: withParameter(dw.URL(), "poll_interval=2s"), db: vertica(dw), keys: 500},
	}
	for _, s := range r.sources {
		r.must(s.db.create(r.ctx, s.name))
		config += fmt.Sprintf("  %s: {url: %q, tables: [%[1]s_items, %[1]s_entries], stall_timeout: 15s}\n", s.name, r.proxied(s.name, s.url))
	}

	// A file has no network to break.
	path := filepath.Join(r.dir, "till.db")
	till := &source{name: "till", url: sqlitedb.URL(path), db: sqlite(path), keys: 500, ordered: true}
	r.must(till.db.create(r.ctx, till.name))
	r.sources = append(r.sources, till)
	return config + fmt.Sprintf("  till: {url: %q}\n", till.url)
}

func (r *rig) buildConsumers(simulator *verticasim.Server) (config string) {
	consume := func(name, url string) {
		r.consumers = append(r.consumers, name)
		config += fmt.Sprintf("  %s: {url: %q}\n", name, url)
	}
	replica := r.mortalServer("replica", testenv.Postgres).URL
	r.warehouse = simulator.Database("warehouse")
	r.targets = []target{
		{"postgres", replica},
		{"mysql", r.mortalServer("reports", testenv.MySQL).URL},
		{"couchdb", couchURL(r.mortalServer("mirror", testenv.CouchDB))},
		{"vertica", r.warehouse.URL()},
	}
	for _, target := range r.targets {
		consume(target.name, withParameter(r.proxied(target.name, target.url), "request_timeout=30s"))
	}

	local := target{"sqlite", sqlitedb.URL(filepath.Join(r.dir, "copy.db"))}
	r.targets = append(r.targets, local)
	consume(local.name, local.url)
	consume("file", "file:"+eventsFile)
	r.webhook = &receiver{abort: r.abort}
	endpoint := httptest.NewServer(r.webhook)
	r.t.Cleanup(endpoint.Close)
	consume("webhook", r.proxied("webhook", endpoint.URL))

	nats, kafka := &brokertest.StartNATS(r.t).Broker, &brokertest.StartFakeKafka(r.t).Broker
	r.host = r.newProcess("host", r.freeAddress(), "run", "--config", "walrill.yaml")
	r.newProcess("backup", r.freeAddress(), "backup", "--config", "walrill.yaml")
	for _, b := range []struct {
		name string
		*brokertest.Broker
	}{{"nats", nats}, {"kafka", kafka}} {
		consume(b.name, withParameter(b.URL, "format=walrill"))
		r.victims = append(r.victims, brokerVictim(b.name, b.Broker))

		name := "apply-" + b.name
		r.must(postgres(replica).exec(r.ctx, "CREATE DATABASE "+b.name))
		to := strings.Replace(replica, "/postgres?", "/"+b.name+"?", 1)
		r.targets = append(r.targets, target{name, to})
		r.newProcess(name, "", "apply", "--from", b.URL, "--group", "soak", "--to", r.proxied(name, to))
	}
	return config
}

// server starts a server whose log outlives it.
func (r *rig) server(name string, kind testenv.Kind) *testenv.Server {
	r.must(nil)
	s := testenv.NewServer(r.t, kind)
	r.t.Cleanup(func() {
		logs, _ := filepath.Glob(filepath.Join(s.Dir, "*.log")) // the pattern is sound
		for _, log := range logs {
			_ = os.Rename(log, filepath.Join(r.dir, name+"-"+filepath.Base(log)))
		}
	})
	if s.Port = r.freePort(); kind == testenv.Postgres {
		s.Options = []string{"-c", "max_wal_size=128MB"}
	}
	s.Start()
	return s
}

// mortalServer starts a server that faults may stop.
func (r *rig) mortalServer(name string, kind testenv.Kind) *testenv.Server {
	s := r.server(name, kind)
	r.victims = append(r.victims, serverVictim(name, s))
	return s
}

// proxied returns rawURL by way of a network that faults may break.
func (r *rig) proxied(name, rawURL string) string {
	u, err := url.Parse(rawURL)
	r.must(err)
	proxy := faultproxy.Start(r.t, u.Host)
	r.victims = append(r.victims, networkVictim(name, proxy))
	u.Host = proxy.Addr()
	return u.String()
}

// freePort picks apart from the ports of other tests and of outgoing
// connections, which could take it while its owner is down.
func (r *rig) freePort() int {
	for range 100 {
		port := 21000 + rand.N(1000)
		if slices.Contains(r.ports, port) {
			continue
		}
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			r.must(l.Close())
			r.ports = append(r.ports, port)
			return port
		}
	}
	r.t.Fatal("found no free port from 21000 to 21999")
	return 0
}

func (r *rig) freeAddress() string { return fmt.Sprint("127.0.0.1:", r.freePort()) }

// must ends the run at an error, or if it has been aborted.
func (r *rig) must(err error) {
	r.t.Helper()
	if cause := context.Cause(r.ctx); cause != nil {
		err = cause
	}
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) sleepUntil(when time.Time) {
	r.t.Helper()
	select {
	case <-time.After(time.Until(when)):
	case <-r.ctx.Done():
	}
	r.must(nil)
}

// retry calls try until it succeeds or the deadline has passed.
func (r *rig) retry(deadline time.Time, try func() error) error {
	for {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
		r.sleepUntil(time.Now().Add(2 * time.Second))
	}
}

func couchURL(s *testenv.Server) string { return strings.Replace(s.URL, "http://", "couchdb://", 1) }

func withParameter(url, parameter string) string {
	if strings.Contains(url, "?") {
		return url + "&" + parameter
	}
	return url + "?" + parameter
}
