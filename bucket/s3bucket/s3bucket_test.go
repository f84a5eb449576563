package s3bucket

import (
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/testing/buckettest"
)

func open(t *testing.T, url string) *Bucket {
	t.Helper()
	b, err := New(Config{URL: url})
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestContract(t *testing.T) {
	buckettest.Suite(t, func(t *testing.T) bucket.Bucket { return open(t, buckettest.S3(t)) })
}

func TestAWrongSettingIsNotAnEmptyBucket(t *testing.T) {
	for remedy, edit := range map[string][2]string{"secret key": {":testsecret@", ":hunter2@"}, "create the bucket": {"@test/", "@absent/"}} {
		_, _, err := open(t, strings.Replace(buckettest.S3(t), edit[0], edit[1], 1)).Get(t.Context(), "a", 0, -1)
		if !errors.Is(err, bucket.ErrRefused) || !strings.Contains(err.Error(), remedy) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want a remedy with %q: %v", remedy, err)
		}
	}
}

func TestAWriteMakesNoBucket(t *testing.T) {
	b := open(t, strings.Replace(buckettest.S3(t), "@test/", "@"+strings.ToLower(rand.Text())+"/", 1))
	for range 2 {
		if err := bucket.Probe(t.Context(), b); !errors.Is(err, bucket.ErrRefused) || !strings.Contains(err.Error(), "create the bucket") {
			t.Fatal(err)
		}
	}
}

func TestTLS(t *testing.T) {
	address, endpoint, _ := strings.Cut(buckettest.S3(t), "endpoint=")
	clearEnvironment(t)
	store, err := url.Parse(endpoint)
	if err != nil {
		t.Fatal(err)
	}
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(store))
	front.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	front.StartTLS()
	defer front.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	probe := func(endpoint string) error { return bucket.Probe(t.Context(), open(t, address+"endpoint="+endpoint)) }
	for endpoint, want := range map[string]string{front.URL: "tls_ca", "https://" + store.Host: "with http://", front.URL + "&tls_ca=" + ca: "<nil>"} {
		if got := fmt.Sprint(probe(endpoint)); !strings.Contains(got, want) {
			t.Errorf("%s: %s; want %s", endpoint, got, want)
		}
	}
	t.Setenv("AWS_CA_BUNDLE", ca)
	if err := errors.Join(probe(front.URL), probe(endpoint)); err != nil {
		t.Error(err)
	}
}

func clearEnvironment(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
}

func TestTheUsualVariables(t *testing.T) {
	url := buckettest.S3(t)
	clearEnvironment(t)
	url, endpoint, _ := strings.Cut(strings.Replace(url, "test:testsecret@", "", 1), "?endpoint=")
	t.Setenv("AWS_ENDPOINT_URL", endpoint)
	t.Setenv("AWS_ACCESS_KEY_ID", "test")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "testsecret")
	b := open(t, url)
	if got := b.core.EndpointURL().String(); got != endpoint {
		t.Fatalf("the endpoint is %s", got)
	}
	if err := b.Create(t.Context(), "a", buckettest.Content("x")); err != nil {
		t.Error(err)
	}
}

// Validate makes no request, so none of these reaches any address.
func TestMistakes(t *testing.T) {
	clearEnvironment(t)
	for url, want := range map[string]string{
		"s3://logs/a": "has no credentials",
		"s3://k:s@logs?endpoint=http://h&tls_ca=ca": "write https://",
		"s3://key@logs/a":                              "no secret",
		"s3://key:hunter2@127.0.0.1:9000/logs":         "names no bucket",
		"s3://key:hunter2@logs/a//b":                   "no part of the prefix",
		"s3://key:hunter2@logs?endpoint=127.0.0.1:900": "https://HOST:PORT",
		"s3://key:hunter2@logs?endpont=x":              "endpoint",
	} {
		if got := fmt.Sprint(Config{URL: url}.Validate()); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: %s", url, got)
		}
	}
}
