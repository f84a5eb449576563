package cli

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/jobs/health"
	"github.com/walrill/walrill/internal/jobs/verify"
	"github.com/walrill/walrill/metrics"
	"github.com/walrill/walrill/monitor"
	"github.com/walrill/walrill/sources"
)

var update = flag.Bool("update", false, "add new names to "+surfacePath)

const (
	surfacePath    = "testdata/surface.txt"
	surfaceHeading = `# Every name that a script, a config file or a dashboard may rely on.
# A line is never removed. To add to them: go test ./internal/cli -run Surface -update
`
)

func TestSurfaceOnlyGrows(t *testing.T) {
	var now surface
	now.addCommand(newRoot(console.New(nil, nil)))
	now.addConfigKeys()
	now.addURLs(t)
	now.addRoutes(t)
	now.addMetrics(t)
	now.addJSON("status", reflect.TypeFor[health.Report](), "")
	now.addJSON("verify", reflect.TypeFor[verify.Result](), "")
	now.addJSON("dead-letters list", reflect.TypeFor[listedLetter](), "")

	recorded, err := os.ReadFile(surfacePath)
	if err != nil {
		t.Fatal(err)
	}
	promised := surface(regexp.MustCompile(`(?m)^[^#\n].*`).FindAllString(string(recorded), -1))
	// Not even -update drops one.
	if gone := promised.without(now); len(gone) > 0 {
		t.Fatalf("users rely on these, which are gone:\n%s", gone)
	}
	if *update {
		if err := os.WriteFile(surfacePath, []byte(surfaceHeading+"\n"+now.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if added := now.without(promised); len(added) > 0 {
		t.Errorf("these are new; if they are to stay for good, run this test with -update:\n%s", added)
	}
}

// A webhook's secret must not go into its consumer's name, nor a change of
// tuning start that consumer anew.
func TestAWebhooksOptionsDoNotNameItsConsumer(t *testing.T) {
	kind, err := endpoint.Destinations.Find("https://h")
	name := func(query string) string { return endpoint.DefaultConsumerName("https://h/in?"+query, kind) }
	if err != nil || name("team=a") == name("team=b") {
		t.Fatalf("the name must follow the endpoint's own parameters: %v", err)
	}
	for option, format := range parametersOf(t, func(query string) error { return tryDestination(kind, query) }) {
		// A format's options are never taken from the query.
		if theirs := option == "query.NAME" || format != ""; theirs == (name("team=a") == name("team=a&"+option+"=x")) {
			t.Errorf("%s is on the wrong side of the name", option)
		}
	}
}

// A surface is a list of promises, one a line. A line's first word is its kind.
type surface []string

func (s *surface) add(format string, args ...any) { *s = append(*s, fmt.Sprintf(format, args...)) }

func (s surface) without(other surface) surface {
	return slices.DeleteFunc(slices.Clone(s), func(line string) bool { return slices.Contains(other, line) })
}

func (s surface) String() string {
	var text strings.Builder
	var last string
	for _, line := range slices.Compact(slices.Sorted(slices.Values(s))) {
		kind, _, _ := strings.Cut(line, " ")
		if last != "" && kind != last {
			text.WriteByte('\n')
		}
		text.WriteString(line + "\n")
		last = kind
	}
	return text.String()
}

func (s *surface) addCommand(cmd *cobra.Command) {
	if cmd.Hidden {
		return
	}
	name := strings.TrimPrefix(cmd.CommandPath(), "walrill ")
	s.add("command %s", name)
	for _, arg := range cmd.ValidArgs {
		s.add("command %s %s", name, arg)
	}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		s.addOption(fmt.Sprintf("command %s --%s", name, f.Name), f)
		if f.Shorthand != "" {
			s.add("command %s -%s (--%s)", name, f.Shorthand, f.Name)
		}
	})
	for _, sub := range cmd.Commands() {
		s.addCommand(sub)
	}
}

// addOption gives each choice a line, so that one more breaks no promise.
func (s *surface) addOption(name string, f *pflag.Flag) {
	if c, ok := f.Value.(option.ChoiceValue); ok {
		for _, value := range c.All {
			s.add("%s = %s", name, value)
		}
		return
	}
	s.add("%s (%s)", name, f.Value.Type())
}

func (s *surface) addConfigKeys() {
	add := func(prefix string, flags *pflag.FlagSet) {
		flags.VisitAll(func(f *pflag.Flag) { s.addOption("config "+prefix+strings.ReplaceAll(f.Name, "-", "_"), f) })
	}
	add("", pipeline.New(console.New(nil, nil)).Settings)
	for prefix, spec := range map[string]*pipeline.Spec{"sources.NAME.": &pipeline.NewSource().Spec, "consumers.NAME.": &pipeline.NewConsumer().Spec} {
		spec.AddSectionKeys()
		add(prefix, spec.Options)
		for _, key := range append(pipeline.CredentialKeys(), "url") {
			s.add("config %s%s (string)", prefix, key)
		}
	}
}

// sampleURL is a URL of the scheme that lacks nothing. Opening one does no I/O.
func sampleURL(scheme string) string {
	return cmp.Or(map[string]string{
		endpoint.StdoutScheme: "-", "file": "file:out", "sqlite": "sqlite:out", "parquet": "parquet:out", "kafka": "kafka://host", "nats": "nats://host",
	}[scheme], scheme+"://app@host/db")
}

func (s *surface) addURLs(t *testing.T) {
	for _, kind := range endpoint.Sources {
		s.addURL(t, "source", kind.Schemes, func(query string) error {
			_, err := kind.Open(endpoint.AddParams(sampleURL(kind.Schemes[0]), query))
			return err
		})
	}
	for _, kind := range endpoint.Destinations {
		s.addURL(t, "destination", kind.Schemes, func(query string) error { return tryDestination(kind, query) })
		for _, name := range kind.Identity {
			if kind.Schemes[0] != "broken" {
				s.add("destination %s is named by %s", kind.Schemes[0], name)
			}
		}
	}
	for _, scheme := range []string{"kafka", "nats"} {
		s.addURL(t, "broker", []string{scheme}, func(query string) error {
			_, err := endpoint.OpenBroker(endpoint.AddParams(sampleURL(scheme), query), "group")
			return err
		})
	}
}

func tryDestination(kind endpoint.DestinationKind, query string) error {
	url := endpoint.AddParams(sampleURL(kind.Schemes[0]), query)
	c, err := kind.Open(endpoint.Target{URL: url, Name: "name", Stdout: io.Discard, Logger: slog.New(slog.DiscardHandler)})
	return errors.Join(err, pipeline.CloseConsumer(c))
}

func (s *surface) addURL(t *testing.T, role string, schemes []string, open func(query string) error) {
	if schemes[0] == "counter" || schemes[0] == "fickle" || schemes[0] == "broken" { // the tests' own
		return
	}
	for _, scheme := range schemes {
		s.add("%s %s", role, scheme)
	}
	name := role + " " + schemes[0]
	for _, format := range append(endpoint.FormatNames(), "walrill") {
		if open("format="+format) == nil {
			s.add("%s ?format = %s", name, format)
		}
	}
	options := map[string]*pflag.FlagSet{"source": pipeline.NewSource().Options, "destination": pipeline.NewConsumer().Options}[role]
	for parameter, query := range parametersOf(t, open) {
		if options != nil && slices.Contains(option.KeyNames(options), strings.TrimSuffix(parameter, ".NAME")) {
			t.Errorf("in a config file, the option %s hides the parameter of %s", parameter, name)
		}
		choices := choicesOf(open(query + parameter + "=%3F"))
		for _, value := range choices {
			s.add("%s ?%s = %s", name, parameter, value)
		}
		if len(choices) == 0 && parameter != "format" {
			s.add("%s ?%s", name, parameter)
		}
	}
}

// parametersOf learns a URL's parameters from its complaint about an unknown
// one. With each it returns the start of a query that makes it count.
func parametersOf(t *testing.T, open func(query string) error) map[string]string {
	found := map[string]string{}
	for _, query := range []string{"format=debezium&", ""} {
		for _, bad := range endpoint.ParamErrors(open(query + "unheard_of=1")) {
			for _, name := range bad.Known {
				found[name] = query
			}
		}
	}
	if len(found) == 0 {
		t.Errorf("no parameters are listed in: %v", open("unheard_of=1"))
	}
	return found
}

var (
	choiceList = regexp.MustCompile(`is not one of \[(.*)\]`)
	quotedWord = regexp.MustCompile(`[^" ]+`)
)

func choicesOf(err error) []string {
	if m := choiceList.FindStringSubmatch(fmt.Sprint(err)); m != nil {
		return quotedWord.FindAllString(m[1], -1)
	}
	return nil
}

// addRoutes reads the source, since a ServeMux does not list its patterns.
func (s *surface) addRoutes(t *testing.T) {
	source, err := os.ReadFile("../../monitor/handler.go")
	if err != nil {
		t.Fatal(err)
	}
	handler := monitor.NewHandler(func() walrill.Stats { return walrill.Stats{HostAlive: true} }, monitor.Options{})
	for _, m := range regexp.MustCompile(`"GET (/[\w/]*)(\{\$\})?"`).FindAllStringSubmatch(string(source), -1) {
		response := httptest.NewRecorder()
		if handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, m[1], nil)); response.Code == http.StatusOK {
			s.add("route GET %s", m[1])
		}
	}
	for _, m := range regexp.MustCompile(`Query\(\)\W+(?:Get\W+)?(\w+)"`).FindAllStringSubmatch(string(source), -1) {
		s.add("route parameter ?%s", m[1])
	}
}

func (s *surface) addMetrics(t *testing.T) {
	stats := walrill.Stats{Sources: []walrill.SourceStats{{Name: "NAME"}}, Consumers: []walrill.ConsumerStats{{Name: "NAME"}}}
	stats.Sources[0].Backlog = &sources.Backlog{Unit: sources.BacklogBytes, Limit: 1}
	stats.Sources[0].Tables = []sources.TableStats{{Name: "NAME", State: sources.TableCopying, RowsDone: 1, LastChange: time.Now()}}
	stats.Configs = []walrill.ConfigStats{{Process: "NAME"}}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(func() walrill.Stats { return stats }, metrics.Options{
		DeadLetters: func() map[string]int { return map[string]int{"NAME": 0} },
	}))
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += " " + label.GetName() + "=" + label.GetValue()
			}
			s.add("metric %s (%s)", name, strings.ToLower(family.GetType().String()))
		}
	}
}

// addJSON adds the keys that encoding/json writes for a type.
func (s *surface) addJSON(command string, t reflect.Type, path string) {
	switch {
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		s.addJSON(command, t.Elem(), path+"[]")
	case t.Kind() == reflect.Pointer:
		s.addJSON(command, t.Elem(), path)
	case t.Kind() == reflect.Map:
		s.addJSON(command, t.Elem(), path+".NAME")
	case t.Kind() != reflect.Struct || t.PkgPath() == "time":
		s.add("json %s %s", command, path)
	default:
		for field := range t.Fields() {
			switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
			case field.Anonymous && name == "":
				s.addJSON(command, field.Type, path)
			case field.IsExported() && name != "-":
				s.addJSON(command, field.Type, path+"."+cmp.Or(name, field.Name))
			}
		}
	}
}
