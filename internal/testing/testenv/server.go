package testenv

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Kind is a server that scripts/servers can start.
type Kind string

// The kinds of server.
const (
	CouchDB  Kind = "couchdb"
	Postgres Kind = "postgres"
	MySQL    Kind = "mysql"
	MariaDB  Kind = "mariadb"
	// Kafka's options are lines of server.properties, and flags of the storage's
	// format. Its controller listens on the server's port + 10000.
	Kafka Kind = "kafka"
	// SeaweedFS is an S3 store with one bucket. It also listens on the seven
	// ports from the server's + 10000.
	SeaweedFS Kind = "seaweedfs"
	// PgBouncer is never shared. Its options are a PostgreSQL server's port, and
	// then lines of its configuration.
	PgBouncer Kind = "pgbouncer"
)

func (k Kind) variable(suffix string) string {
	return "WALRILL_TEST_" + strings.ToUpper(string(k)) + "_" + suffix
}

// URL returns the address and credentials of the server that all packages
// share. Without one it acts as [Require] does.
func (k Kind) URL(t testing.TB) string {
	t.Helper()
	return Require(t, k.variable("URL"))
}

// Prefix returns where the server is installed, or acts as [Require] does.
func (k Kind) Prefix(t testing.TB) string {
	t.Helper()
	return Require(t, k.variable("PREFIX"))
}

// A Server is a test's private server on loopback. Its methods fail the test,
// so they are for the test's own goroutine.
type Server struct {
	URL  string // with credentials; set by Start, and the same after a restart
	Dir  string // its data and its log
	Port int
	// Options go to the server at each Start, such as "-c", "wal_level=replica".
	// CouchDB takes none: it reads the files in Dir/conf.d.
	Options []string

	t      testing.TB
	kind   Kind
	prefix string
}

// StartServer starts a new server, which is removed when the test ends.
func StartServer(t testing.TB, kind Kind, options ...string) *Server {
	t.Helper()
	s := NewServer(t, kind, options...)
	s.Start()
	return s
}

// NewServer is StartServer for a test that first has files to put in Dir.
func NewServer(t testing.TB, kind Kind, options ...string) *Server {
	t.Helper()
	s := &Server{Options: options, t: t, kind: kind, prefix: kind.Prefix(t)}
	// Not t.TempDir, which the user "nobody" cannot enter. scripts/test finds
	// the servers of a test that died by this name.
	var err error
	if s.Dir, err = os.MkdirTemp("", "walrill-server-"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		s.Kill()
		if err := os.RemoveAll(s.Dir); err != nil {
			t.Error(err)
		}
	})
	s.check(os.Chmod(s.Dir, 0o711))
	s.Port, err = freePort()
	s.check(err)
	return s
}

// Start starts the server on its data and port, and waits until it is ready.
func (s *Server) Start() {
	s.t.Helper()
	script, err := findScript("servers/start-" + string(s.kind) + ".sh")
	s.check(err)
	var stderr bytes.Buffer
	cmd := exec.Command(script, append([]string{s.prefix, s.Dir, strconv.Itoa(s.Port)}, s.Options...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("starting %s: %v\n%s", s.kind, err, &stderr)
	}
	s.URL = strings.TrimSpace(string(out))
	if s.kind == CouchDB {
		s.URL = strings.Replace(s.URL, "://", "://admin:admin@", 1)
	}
}

// Stop shuts the server down in good order, if it is running.
func (s *Server) Stop() {
	s.t.Helper()
	if s.kind == Postgres {
		s.end(syscall.SIGINT) // TERM would wait for every client to leave
	} else {
		s.end(syscall.SIGTERM)
	}
}

// Kill ends the server as a crash would, if it is running.
func (s *Server) Kill() {
	s.t.Helper()
	if s.kind == Postgres {
		s.end(syscall.SIGQUIT) // KILL would leave its children running
	} else {
		s.end(syscall.SIGKILL)
	}
}

// Restart is Stop and then Start.
func (s *Server) Restart() {
	s.t.Helper()
	s.Stop()
	s.Start()
}

func (s *Server) end(sig syscall.Signal) {
	s.t.Helper()
	file := filepath.Join(s.Dir, "server.pid")
	if s.kind == CouchDB {
		file = filepath.Join(s.Dir, "couchdb.pid")
	}
	text, err := os.ReadFile(file)
	if errors.Is(err, os.ErrNotExist) {
		return
	}
	s.check(err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	s.check(err)
	if err := syscall.Kill(pid, sig); !errors.Is(err, syscall.ESRCH) {
		s.check(err)
	}
	for deadline := time.Now().Add(2 * time.Minute); running(pid); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("%s (pid %d) is still running two minutes after %v", s.kind, pid, sig)
		}
	}
	// A killed server leaves a pid file of its own, which would pass for a
	// live one as long as nobody has reaped the process.
	own, _ := filepath.Glob(filepath.Join(s.Dir, "data", "*.pid"))
	for _, name := range append(own, file) {
		s.check(os.Remove(name))
	}
}

func (s *Server) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%s in %s: %v", s.kind, s.Dir, err)
	}
}

// running is false for a zombie too: a container may have no init to reap it.
// The last thread must have gone, since that one closes the server's port.
func running(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err == nil && bytes.Contains(status, []byte("State:\tZ")) && bytes.Contains(status, []byte("Threads:\t1\n")) {
		return false
	}
	return syscall.Kill(pid, 0) == nil
}

// freePort picks below the range of outgoing connections, one of which could
// otherwise take the port while the server is down.
func freePort() (port int, err error) {
	for range 100 {
		port = 10000 + rand.N(10000)
		var l net.Listener
		if l, err = net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			return port, l.Close()
		}
	}
	return 0, err
}

// findScript looks upward from the package under test.
func findScript(name string) (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		script := filepath.Join(dir, "scripts", name)
		if _, err := os.Stat(script); err == nil {
			return script, nil
		}
	}
	return "", fmt.Errorf("no scripts/%s above the working directory", name)
}
