package catalog

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/conn/tlsconfig"
)

func TestOnlyARefusedLoginIsPermanent(t *testing.T) {
	for code, permanent := range map[string]bool{"invalid_client": true, "temporarily_unavailable": false} {
		service := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprintf(w, `{"error":%q}`, code)
		}))
		roots := service.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
		_, err := REST(t.Context(), RESTOptions{URL: service.URL, Credential: "client:hunter2", TLS: &tls.Config{RootCAs: roots}})
		if service.Close(); err == nil || !strings.Contains(err.Error(), code) || strings.Contains(err.Error(), "hunter2") || retry.IsPermanent(err) != permanent {
			t.Errorf("%s: got %v; should it be permanent? %v", code, err, permanent)
		}
	}
}

// A void is a transport that sends nothing.
type void struct{}

var errSent = errors.New("it would have been sent")

func (void) RoundTrip(*http.Request) (*http.Response, error) { return nil, errSent }

func TestALoginFollowsNoRedirectIntoTheClear(t *testing.T) {
	for peer, want := range map[string]error{"http://catalog.invalid": tlsconfig.ErrCleartext, "https://catalog.invalid": errSent, "http://localhost": errSent} {
		_, err := guarded{RESTOptions{Token: "hunter2"}, void{}}.RoundTrip(httptest.NewRequest(http.MethodGet, peer, nil)) //nolint:bodyclose // there is no response
		if !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", peer, err, want)
		}
	}
}
