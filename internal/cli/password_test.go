package cli

import (
	"crypto/rand"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/testing/brokertest"
	"github.com/walrill/walrill/internal/testing/buckettest"
	"github.com/walrill/walrill/internal/testing/pgtest"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/internal/testing/verticasim"
)

// A guardedServer is a server that wants a password. start returns its URL
// with a user, whose password the test replaces.
type guardedServer struct {
	start func(t *testing.T) string
	cause string // a pattern
}

func guardedServers() map[string]guardedServer {
	return map[string]guardedServer{
		"postgres": {func(t *testing.T) string { return testenv.Postgres.URL(t) }, "password authentication failed"},
		"mysql":    {func(t *testing.T) string { return testenv.MySQL.URL(t) }, "(?i)access denied"},
		"couchdb": {func(t *testing.T) string {
			// CouchDB locks a user out after a few failures, and other tests need admin.
			_, host, _ := strings.Cut(testenv.CouchDB.URL(t), "@")
			return "couchdb://" + rand.Text() + "@" + host + "/shop"
		}, "(?i)password"},
		"vertica": {startVertica, "(?i)password"},
		"kafka":   {startKafka, "(?i)password"},
		"nats":    {startNATS, "(?i)authorization violation"},
		"http":    {startWebhook, "401"},
		"parquet": {func(t *testing.T) string { return "parquet+" + buckettest.S3(t) }, "(?i)signature"},
	}
}

func startVertica(t *testing.T) string {
	server, err := verticasim.Start(t.Context(), verticasim.Options{Postgres: pgtest.New(t).URL, Password: "right"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	return "vertica://dbadmin@" + server.Addr() + "/shop"
}

func startKafka(t *testing.T) string {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser("PLAIN", "app", "right"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	// Left alone the fake hangs up, where the protocol has an error code.
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		response.ErrorCode = kerr.SaslAuthenticationFailed.Code
		return response, nil, true
	})
	return "kafka://app@" + cluster.ListenAddrs()[0] + "?sasl=plain&prefix=shop"
}

func startNATS(t *testing.T) string {
	server, err := natsserver.NewServer(&natsserver.Options{
		Host: "127.0.0.1", Port: natsserver.RANDOM_PORT, Username: "app", Password: "right", NoLog: true, NoSigs: true,
		AuthTimeout: testDeadline.Seconds(),
	})
	if err != nil {
		t.Fatal(err)
	}
	server.Start()
	t.Cleanup(server.Shutdown)
	if !server.ReadyForConnections(testDeadline) {
		t.Fatal("NATS did not start")
	}
	return "nats://app@" + server.Addr().String() + "?prefix=shop"
}

func startWebhook(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	t.Cleanup(server.Close)
	return "http://app@" + server.Listener.Addr().String() + "/hook"
}

// Each half can be told in any encoding, and in what is left of a URL that was
// cut at the wrong character.
const wrongPassword = "hunter1@/$?#:hunter2"

func TestAWrongPasswordIsNamedAndNeverShown(t *testing.T) {
	t.Parallel()
	try := func(role, scheme string) {
		server, known := guardedServers()[scheme]
		switch {
		case scheme == "counter", scheme == "fickle", scheme == "broken", scheme == "file", scheme == "sqlite", scheme == endpoint.StdoutScheme:
		case !known:
			t.Errorf("no wrong password is tried on %s", scheme)
		default:
			t.Run(role+"/"+scheme, func(t *testing.T) { tryWrongPassword(newSandbox(t), role, server) })
		}
	}
	for _, kind := range endpoint.Sources {
		try("source", kind.Schemes[0])
	}
	for _, kind := range endpoint.Destinations {
		try("consumer", kind.Schemes[0])
	}
}

func tryWrongPassword(s sandbox, role string, server guardedServer) {
	u, err := url.Parse(server.start(s.T))
	if err != nil {
		s.Fatal(err)
	}
	u.User = url.User(u.User.Username())
	typed := strings.Replace(u.String(), "@", ":"+wrongPassword+"@", 1)
	s.write("pw", wrongPassword)
	entry := "{x: {url: '" + u.String() + "', password_file: pw}}"

	lines := []string{"run --once --config ~/w.yaml"}
	if role == "source" {
		s.write("w.yaml", "dir: d\nsources: "+entry)
		lines = append(lines, "run --dir ~/d --from "+typed, "check --from "+typed)
	} else {
		s.write("w.yaml", "dir: d\nsources: {s: 'counter://h?rows=1'}\nconsumers: "+entry)
		lines = append(lines, "run --dir ~/d --to "+typed, "follow --dir ~/d --to "+typed, "backup --config ~/w.yaml")
	}
	const history = "parquet+s3" // which neither apply nor verify takes
	switch _, err := endpoint.FindSource(typed); {
	case u.Scheme == history:
	case err != nil && u.Scheme != "http":
		lines = append(lines, "apply --group g --from "+typed)
	case err == nil && role == "source":
		lines = append(lines, "verify --from "+typed+" --to "+typed)
	case err == nil:
		lines = append(lines, "verify --from counter://h --to "+typed)
	}
	if role == "consumer" && u.Scheme != history {
		broker := brokertest.StartNATS(s.T).URL
		s.run(0, "run --dir ~/sender --once --from counter://h?rows=1 --to "+broker)
		lines = append(lines, "apply --group g --from "+broker+" --to "+strings.Replace(typed, "prefix=shop", "prefix={table}", 1))
	}
	if u.Scheme != "http" { // a check may not post anything, and so cannot tell
		lines = append(lines, "check --config ~/w.yaml")
	}

	var everything strings.Builder
	for _, line := range lines {
		stdout, stderr := s.run(1, line+" --log-level debug")
		if !regexp.MustCompile(server.cause).MatchString(stderr) {
			s.Errorf("%s does not name the cause:\n%s", line, stderr)
		}
		status, _ := s.run(0, "status --json --dir ~/d")
		everything.WriteString(stdout + stderr + status)
	}
	err = filepath.WalkDir(s.path("d"), func(path string, entry fs.DirEntry, err error) error {
		if everything.WriteString(path); err != nil || entry.IsDir() {
			return err
		}
		contents, err := os.ReadFile(path)
		everything.Write(contents)
		return err
	})
	if err != nil {
		s.Fatal(err)
	}
	if leak := regexp.MustCompile(`.{0,80}hunter.{0,80}`).FindString(everything.String()); leak != "" {
		s.Errorf("the password shows: %s", leak)
	}
}
