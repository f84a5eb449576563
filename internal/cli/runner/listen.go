package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/conn/tlsconfig"
	"github.com/walrill/walrill/monitor"
)

// A server serves --listen. A nil one does nothing.
type server struct {
	runner   *Runner
	listener net.Listener
	http     http.Server
	handler  atomic.Pointer[http.Handler]
}

// bind takes the port, if one was asked for.
func (r *Runner) bind() (*server, error) {
	if r.Listen == "" {
		return nil, nil
	}
	listener, err := net.Listen("tcp", r.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	return &server{runner: r, listener: listener}, nil
}

// metrics returns those of the process.
func (s *server) metrics(standingBy bool) prometheus.Gatherer {
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if s.runner.Options.Archive.Bucket != nil && !s.runner.FromArchive {
		waits := prometheus.NewGauge(prometheus.GaugeOpts{Name: "walrill_standby", Help: "Whether the process is yet to become the archive's writer."})
		if process.MustRegister(waits); standingBy {
			waits.Set(1)
		}
	}
	return process
}

func (s *server) serve(stats func() walrill.Stats) {
	if s != nil {
		s.answerWith(monitor.NewHandler(func() walrill.Stats { return s.runner.withFailures(stats()) }, monitor.Options{
			StuckAfter: s.runner.StuckAfter, MoreMetrics: s.metrics(false),
			DeadLetters: func() map[string]int { return s.runner.latest().HeldLetters() },
		}))
	}
}

// serveWaiting answers until serve is called.
func (s *server) serveWaiting(store *watchedBucket) {
	if s != nil {
		s.answerWith(waitingHandler(s.runner.Standby, store, s.metrics(true)))
	}
}

// answerWith starts the server, or replaces its handler.
func (s *server) answerWith(handler http.Handler) {
	if s.handler.Swap(&handler) != nil {
		return
	}
	log := s.runner.Logger()
	s.http = http.Server{
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*s.handler.Load()).ServeHTTP(w, r) }),
		ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	if addr, ok := s.listener.Addr().(*net.TCPAddr); ok && addr.IP.IsLoopback() {
		s.http.Handler = refuseForeignHosts(s.http.Handler, s.runner.Listen)
	}
	log.Info("serving the status page", "url", "http://"+s.listener.Addr().String()+"/")
	go func() {
		if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the status page is no longer served", "error", err)
		}
	}()
}

// refuseForeignHosts keeps a loopback listener from a web page whose own name
// has been pointed at loopback, which a browser would let read the answers.
func refuseForeignHosts(next http.Handler, listen string) http.Handler {
	hostOf := func(address string) string { return (&url.URL{Host: address}).Hostname() }
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// No browser leaves the header out, but a load balancer's probe may.
		if host := hostOf(r.Host); host != "" && !tlsconfig.IsLocal(host) && !strings.EqualFold(host, hostOf(listen)) {
			http.Error(w, "this listener is on loopback; ask for it as localhost, and have a proxy send that in the Host header", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *server) close() {
	if s != nil {
		// The process is about to end, so there is nothing to do about a failure.
		_ = s.http.Close()
		_ = s.listener.Close()
	}
}

// ServeStatus serves --listen for the directory, until ctx ends.
func (r *Runner) ServeStatus(ctx context.Context) error {
	server, err := r.bind()
	if err != nil {
		return err
	}
	defer server.close()
	server.serve(pipeline.DirStatsWithTables(r.Dir))
	<-ctx.Done()
	return nil
}
