package icebergsink

import (
	"bufio"
	"bytes"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/testing/buckettest"
	"github.com/walrill/walrill/internal/testing/lakejudge"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/lake/internal/catalog"
)

// serveREST starts Iceberg's own REST catalog, with its list of tables in dir. It returns
// its URL, and the properties for S3, whose keys it puts in the environment.
func serveREST(t *testing.T, dir string) (*url.URL, map[string]string) {
	s3 := must(url.Parse(buckettest.S3(t)))
	secret, _ := s3.User.Password()
	t.Setenv("AWS_ACCESS_KEY_ID", s3.User.Username())
	t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
	properties := map[string]string{
		"s3.endpoint": s3.Query().Get("endpoint"), "s3.access-key-id": s3.User.Username(), "s3.secret-access-key": secret, "client.region": "us-east-1",
	}
	args := []string{
		"testdata/Catalog.java", "uri=jdbc:sqlite:" + filepath.Join(dir, catalog.File), "clients=1",
		"warehouse=s3://" + s3.Host + s3.Path, "io-impl=org.apache.iceberg.aws.s3.S3FileIO", "s3.path-style-access=true",
	}
	for name, value := range properties {
		args = append(args, name+"="+value)
	}
	var stderr bytes.Buffer
	cmd := testenv.Java(t, "testdata/rest.pom.xml").Command(t.Context(), args...)
	cmd.Stderr, cmd.Env = &stderr, append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true")
	stdin, stdout := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		stdin.Close()
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("the catalog's log:\n%.4000s", &stderr)
		}
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatalf("the catalog did not start: %v", err)
	}
	return must(url.Parse(strings.TrimSpace(line))), properties
}

func TestRESTCatalogOverS3(t *testing.T) {
	dir := t.TempDir()
	service, properties := serveREST(t, dir)

	// In front of it stands a gate that wants a login, and can lose the reply to a commit.
	var lose atomic.Bool
	transport := new(http.Transport)
	defer transport.CloseIdleConnections()
	proxy := &httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(service) }}
	gate := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/v1/oauth/tokens" && r.Header.Get("Authorization") != "Bearer client-credentials-token:sub=client":
			http.Error(w, `{"error":{"message":"who?","type":"NotAuthorizedException","code":401}}`, http.StatusUnauthorized)
		case r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/tables/history") && lose.Swap(false):
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusGatewayTimeout)
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	defer gate.Close()
	rigFor := func(login, params string) *rig {
		r := newRig(t, "")
		r.dir = dir
		r.url = "iceberg+http://" + login + "@" + gate.Listener.Addr().String() + "?index_dir=" + t.TempDir() + "&endpoint=" + properties["s3.endpoint"] + params
		return r
	}

	err := rigFor(":hunter2", "").try()
	if !consumer.IsFatal(err) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("a wrong token got %v", err)
	}

	r := rigFor("client:secret", "&snapshot_retention=1ms")
	want := map[string][]lakejudge.Row{}
	rows := r.exercise()
	want[r.location("items")] = rows

	history := newRelation("history", nil, event.Column{Name: "id"})
	lose.Store(true)
	if err := r.try(history.insert(`{"id":"once"}`)); err == nil || consumer.IsPermanent(err) {
		t.Fatalf("a lost reply got %v", err)
	}
	r.commit(history.altered(func(s *event.Schema) { s.Name = "past" }).insert(`{"id":"twice"}`))
	want[r.location("past")] = []lakejudge.Row{{"id": "once"}, {"id": "twice"}}
	if report, err := r.newSink().Check(t.Context()); err != nil || report.Err() != nil {
		t.Errorf("check found %+v, %v", report, err)
	}

	r.kill()
	r = rigFor("client:secret", "&deletes=vectors&target_tables.items=v3")
	r.history, r.name = event.NewHistory("other", "run", 0), "v3"
	rows = r.exercise()
	want[r.location("v3")] = rows
	judge(t, properties, want)
}
