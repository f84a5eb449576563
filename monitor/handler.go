package monitor

import (
	"cmp"
	"embed"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/base/printable"
	"github.com/walrill/walrill/internal/jobs/health"
	"github.com/walrill/walrill/metrics"
)

//go:embed page
var page embed.FS

// Options tunes a handler. The zero value is fine.
type Options struct {
	// StuckAfter is how long a consumer may hang in one call, or be left
	// unrun with events waiting, before /readyz turns red. It is a minute by
	// default. An error turns it red at once.
	StuckAfter time.Duration
	// DeadLetters is as in [metrics.Options]. The page and /status show it too.
	DeadLetters func() map[string]int
	// MoreMetrics is served at /metrics too, such as prometheus.DefaultGatherer.
	MoreMetrics prometheus.Gatherer
}

// NewHandler returns a handler that shows what stats returns. Pass
// [walrill.Engine.Stats]. To mount it under a path, use [http.StripPrefix].
func NewHandler(stats func() walrill.Stats, options Options) http.Handler {
	h := &handler{stats: stats, options: options, routes: http.NewServeMux()}

	h.routes.Handle("GET /{$}", asset("index.html", "text/html"))
	h.routes.Handle("GET /page.css", asset("page.css", "text/css"))
	for _, script := range []string{"page.js", "cards.js", "elements.js", "format.js", "history.js"} {
		h.routes.Handle("GET /"+script, asset(script, "text/javascript"))
	}
	h.routes.Handle("GET /page.json", gzhttp.GzipHandler(http.HandlerFunc(h.view)))
	h.routes.Handle("GET /status", gzhttp.GzipHandler(http.HandlerFunc(h.status)))
	h.routes.HandleFunc("GET /metrics", h.metrics)
	h.routes.HandleFunc("GET /readyz", h.ready)
	h.routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	return h
}

type handler struct {
	stats   func() walrill.Stats
	options Options
	routes  *http.ServeMux
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if !strings.HasPrefix(r.URL.Path, "/") {
		// The prefix was stripped with its slash. The mux would redirect out of it.
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = "/"+r.URL.Path, ""
	}
	h.routes.ServeHTTP(w, r)
}

func asset(name, contentType string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", contentType+"; charset=utf-8")
		http.ServeFileFS(w, r, page, "page/"+name)
	}
}

func (h *handler) report() health.Report {
	var deadLetters map[string]int
	if h.options.DeadLetters != nil {
		deadLetters = h.options.DeadLetters()
	}
	return health.Diagnose(h.stats(), cmp.Or(h.options.StuckAfter, health.StuckAfter), deadLetters)
}

func (h *handler) status(w http.ResponseWriter, _ *http.Request) { writeJSON(w, h.report()) }

func (h *handler) view(w http.ResponseWriter, r *http.Request) {
	writeJSON(w, newView(h.report(), query{r.URL.Query()}))
}

func writeJSON[T health.Report | view](w http.ResponseWriter, body T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(printable.Writer(w)).Encode(body) // fails only if the client has left
}

// metrics takes ?tables=N for [metrics.Options.MaxTables], where 0 means none.
func (h *handler) metrics(w http.ResponseWriter, r *http.Request) {
	options := metrics.Options{DeadLetters: h.options.DeadLetters}
	if text := r.URL.Query().Get("tables"); text != "" {
		n, err := strconv.Atoi(text)
		if err != nil || n < 0 {
			http.Error(w, "tables is how many tables get series of their own; give a number, or 0 for none", http.StatusBadRequest)
			return
		}
		options.MaxTables = cmp.Or(n, -1)
	}
	own := prometheus.NewRegistry()
	own.MustRegister(metrics.NewCollector(h.stats, options)) // cannot clash: it is alone
	gatherers := prometheus.Gatherers{own}
	if h.options.MoreMetrics != nil {
		gatherers = append(gatherers, h.options.MoreMetrics)
	}
	promhttp.HandlerFor(gatherers, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

// ready leaves out the sources and consumers named by ?exclude=NAME.
func (h *handler) ready(w http.ResponseWriter, r *http.Request) {
	var reasons []string
	for _, f := range h.report().Findings {
		if f.Stuck && (f.Name == "" || !slices.Contains(r.URL.Query()["exclude"], f.Name)) {
			reasons = append(reasons, f.String())
		}
	}
	if len(reasons) > 0 {
		http.Error(w, strings.Join(reasons, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
