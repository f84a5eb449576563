package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/testing/child"
	"github.com/walrill/walrill/internal/testing/pgtest"
	"github.com/walrill/walrill/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	child.Main(func(args []string) error {
		_ = os.Remove(args[2]) // which a kill has left, if there was one
		listener, err := net.Listen("unix", args[2])
		if err != nil {
			return err
		}
		return run(args[0], args[1], listener)
	})
	m.Run()
}

const items = 1000

// transaction is the nth. It moves a row whose description the server does not send again.
func transaction(n int) string {
	return fmt.Sprintf(`UPDATE prices SET cents = %[1]d WHERE item IN ('version', 'item-%[2]d');
		UPDATE prices SET item = 'moving-%[1]d' WHERE item = 'moving-%[3]d';
		INSERT INTO prices VALUES ('new-%[1]d', 1); DELETE FROM prices WHERE item = 'new-%[3]d'`, n, n%items, n-1)
}

// after returns the table as the nth transaction leaves it.
func after(n int) map[string]price {
	table := map[string]price{
		"version": {Cents: n}, fmt.Sprint("moving-", n): {Description: new(strings.Repeat("x", 9000))}, fmt.Sprint("new-", n): {Cents: 1},
	}
	for i := range items {
		table[fmt.Sprint("item-", i)] = price{Cents: max(0, n-(n-i+items)%items)}
	}
	return table
}

// A client holds each answer against all that it knows.
type client struct {
	t       *testing.T
	http    *http.Client
	version int // no answer may be older
	mine    int // the last price that it has put
	answers int
}

// call reports whether the service answered.
func (c *client) call(method, path, body string, answer any) bool {
	request, err := http.NewRequestWithContext(c.t.Context(), method, "http://service"+path, strings.NewReader(body))
	if err != nil {
		c.t.Fatal(err)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusServiceUnavailable {
		c.t.Fatalf("%s %s: %s", method, path, response.Status)
	}
	return response.StatusCode == http.StatusOK && json.NewDecoder(response.Body).Decode(answer) == nil
}

func (c *client) read() bool {
	var got map[string]price
	if !c.call("GET", "/prices", "", &got) {
		return false
	}
	delete(got, "mine")
	version := got["version"].Cents
	if version < c.version || !reflect.DeepEqual(got, after(version)) {
		c.t.Fatalf("an answer of %d rows is not the table after transaction %d, or is older than %d", len(got), version, c.version)
	}
	c.version = version
	c.answers++
	return true
}

func (c *client) write() bool {
	var got price
	c.mine++
	answered := c.call("PUT", "/prices/mine", fmt.Sprint(c.mine), &got)
	if answered && got.Cents != c.mine {
		c.t.Fatalf("it put %d, and read %d", c.mine, got.Cents)
	}
	return answered
}

func (c *client) await(p *child.Process, answered func() bool) {
	for deadline := time.Now().Add(2 * time.Minute); !answered(); time.Sleep(2 * time.Millisecond) {
		if p.Exited() || time.Now().After(deadline) {
			p.Kill()
			output, _ := p.Wait()
			c.t.Fatalf("the service does not answer:\n%s", output)
		}
	}
}

func TestItsAnswersAreRightThroughKills(t *testing.T) {
	db := pgtest.New(t)
	db.Exec(fmt.Sprintf(`CREATE TABLE prices (item text PRIMARY KEY, cents int NOT NULL, description text);
		ALTER TABLE prices ALTER description SET STORAGE EXTERNAL;
		INSERT INTO prices SELECT 'item-' || i, 0 FROM generate_series(0, %d) i;
		INSERT INTO prices VALUES ('version', 0, NULL), ('new-0', 1, NULL), ('moving-0', 0, repeat('x', 9000))`, items-1))
	conn, err := pgx.Connect(t.Context(), db.URL)
	if err != nil {
		t.Fatal(err)
	}
	var committed atomic.Int64
	var writer sync.WaitGroup
	t.Cleanup(writer.Wait)
	writer.Go(func() {
		defer conn.Close(context.Background())
		for n := 1; t.Context().Err() == nil; n++ {
			if _, err := conn.Exec(context.Background(), transaction(n)); err != nil {
				t.Error(err)
				return
			}
			committed.Store(int64(n))
			time.Sleep(5 * time.Millisecond)
		}
	})

	short, err := os.MkdirTemp("", "prices") // a socket's path is limited
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(short) })
	dir, socket := t.TempDir(), filepath.Join(short, "socket")
	c := &client{t: t, http: &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}}}
	start := func() *child.Process {
		c.version = int(committed.Load())
		return child.Start(t, db.URL, dir, socket)
	}

	kills, rng := testenv.Rounds(6, 50), rand.New(rand.NewPCG(1, 2))
	for kill := range kills {
		p := start()
		if kill%3 > 0 { // or else it may die while it is filled
			c.await(p, c.read)
			version := int(committed.Load())
			c.await(p, c.write)
			c.version = max(c.version, version)
		}
		if kill%3 == 2 {
			d, err := walrill.OpenDir(dir)
			if err == nil {
				err = d.Snapshot("shop", walrill.SnapshotRequest{})
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		for end := time.Now().Add(time.Duration(rng.IntN(300)) * time.Millisecond); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
			c.read()
		}
		p.Kill()
	}

	p := start()
	c.await(p, c.read)
	p.Signal(syscall.SIGTERM)
	if output, err := p.Wait(); err != nil {
		t.Errorf("it stopped with %v:\n%s", err, output)
	}
	t.Logf("%d kills, %d transactions, %d whole tables compared", kills, committed.Load(), c.answers)
}
