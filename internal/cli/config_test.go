package cli

import (
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
)

func (s sandbox) load(text string, flags ...string) *pipeline.Pipeline {
	s.Helper()
	s.write("w.yaml", text)
	p := pipeline.New(console.New(io.Discard, io.Discard))
	p.ConfigPath = s.path("w.yaml")
	if err := p.Settings.Parse(flags); err != nil {
		s.Fatal(err)
	}
	file, err := p.Locate()
	if err == nil {
		err = p.ReadSources(file)
	}
	if err == nil {
		err = p.ReadConsumers(file, "")
	}
	if err != nil {
		s.Fatal(err)
	}
	return p
}

func TestConfigKeysBecomeOptions(t *testing.T) {
	s := newSandbox(t)
	const password = "p@ss/w$rd?#%41"
	s.write("pw", password+"\n")
	p := s.load(`
dir: data
durability: LogOnly
online_buffer: 640MB
max_disk_bytes: 1.5 GiB
retain_for: 7d
retain_bytes: 0
segment_size: 1MiB
listen: 9090
sources:
  a:
    url: counter://app@h/db?rows=1
    password_file: pw
    tables: [t, "u*"]
    where: {public.t: a = 'x&y'}
    tls_ca: ca.pem
    sslkey: my.key
    sslrootcert: system
    retry_for: 500ms
  b: counter://app:${file:pw}@h/db
  c: {url: "counter://h/db", user: app, password: "p@ss/w$rd?#%41"}
consumers:
  a: {url: "file:out?format=json", accept_gaps: yes, on_overflow: backup}
`, "--segment-size=2MiB")

	o := p.Options
	if p.Dir != s.path("data") || p.Durability != "log_only" || p.Listen != "127.0.0.1:9090" || o.OnlineBuffer != 640e6 ||
		o.MaxDiskBytes != 3<<29 || o.RetainFor != 7*24*time.Hour || o.RetainBytes >= 0 || o.SegmentSize != 2<<20 {
		t.Errorf("the settings are %+v", p)
	}
	for _, source := range p.Sources {
		u, err := params.ParseURL(source.FullURL(), "counter")
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := u.User.Password(); got != password || u.User.Username() != "app" || u.Host != "h" {
			t.Errorf("source %s is %s", source.Name, u)
		}
		if q := u.Query(); source.Name == "a" && (q.Get("rows") != "1" || q.Get("tables") != "t,u*" || q.Get("where.public.t") != "a = 'x&y'" ||
			q.Get("tls_ca") != s.path("ca.pem") || q.Get("sslkey") != s.path("my.key") || q.Get("sslrootcert") != "system" ||
			p.Patience(source.RetryFor) != 500*time.Millisecond) {
			t.Errorf("source a is %s", u)
		}
	}
	if c := p.Consumers[0]; c.URL != "file:"+s.path("out")+"?format=json" || !c.AcceptGaps || c.OnOverflow != "backup" {
		t.Errorf("the consumer is %+v", c)
	}
}

func TestConfigMistakesNameTheirLine(t *testing.T) {
	s := newSandbox(t)
	const source = "dir: d\nsources:\n  a:\n    url: counter://u:hunter2@h\n"
	const consumer = "dir: d\nconsumers:\n  a:\n    url: file:out\n"
	for text, want := range map[string]string{
		"dir: d\nconsumer: {}":                      `line 2: unknown key "consumer"; did you mean "consumers"?`,
		"dir: d\nmax_disk: 1GB":                     `line 2: unknown key "max_disk"; did you mean "max_disk_bytes"?`,
		"dir: d\nretain_bytes: 1,5GB":               `line 2: "retain_bytes": "1,5GB" is not a size`,
		"dir: d\nretain_for: [1h, 2h]":              `line 2: "retain_for" takes a single value`,
		consumer + "max_disk_bytes: 1KB":            "max_disk_bytes is 1000",
		consumer + "    batch_bytes: 0":             `line 5: "batch_bytes": it must be more than 0`,
		"dir: d":                                    "no sources and no consumers",
		"consumers: {a: '-'}":                       "dir is missing",
		source + "    tabels: [t]":                  `line 5: unknown key "tabels"; did you mean "tables"?`,
		source + "    pasword: hunter2":             `line 5: unknown key "pasword"; did you mean "password"?`,
		source + "    rows: many":                   `line 5: "rows": "many" is not a whole number`,
		source + "    where: id > 1":                `line 5: "where" takes lines`,
		source + "    tables: ''":                   `line 5: "tables" is empty`,
		source + "    password: ${WALRILL_UNSET}":   `line 5: "password": the environment variable WALRILL_UNSET is not set`,
		source + "    password_file: none":          "line 5: password_file: open",
		source + "  b: {uri: 'x://u:hunter2@h'}":    `line 5: unknown key "uri"; did you mean "url"?`,
		source + "  b: {rows: 1}":                   `line 5: source "b": it has no url`,
		source + "  b: counter://u:hunter2@h?ros=1": `line 5: source "b": invalid URL: unknown parameter "ros"`,
		source + "  a/b: counter://h":               "line 5: source (not a plain name): a name is",
		consumer + "    batch_event: 1":             `line 5: unknown key "batch_event"; did you mean "batch_events"?`,
		consumer + "    format: xml":                `line 5: "format": there is no format "xml"`,
		consumer + "    accept_gaps: maybe":         "line 5",
		consumer + "    password: hunter2":          "takes no user or password",
		consumer + "  b: file:./out":                `line 5: consumer "b": consumer "a" writes the same file`,
	} {
		s.write("w.yaml", text)
		if _, stderr := s.run(2, "run --once --config ~/w.yaml"); !strings.Contains(stderr, want) || strings.Contains(stderr, "hunter2") {
			t.Errorf("%q:\nwant %s\n got %s", text, want, stderr)
		}
	}
	s.write("w.yaml", consumer)
	s.fails(2, "run --config ~/w.yaml --to -", "--to does not go with --config")
	s.fails(2, "backup --config ~/w.yaml --name other", "choose from a")
}

func TestCheckTestsAllAndChangesNothing(t *testing.T) {
	s := newSandbox(t)
	s.write("w.yaml", "dir: d\nsources: {a: 'counter://refuse', b: 'counter://h'}\nconsumers: {c: 'file:sub/out', d: '-'}")
	out, stderr := s.run(1, "check --config ~/w.yaml")
	s.contains(out, "PROBLEM  wrong password", "table    numbers", "consumer c", "consumer d")
	s.contains(stderr, "1 of 5 checks failed", "source a")
	s.run(0, "check --from counter://h --to file:~/out")
	if entries, _ := os.ReadDir(s.root); len(entries) != 1 {
		t.Errorf("check left %v", entries)
	}
}

func TestTheStarterIsValidWithEveryLineSwitchedOn(t *testing.T) {
	t.Setenv("PGPASSWORD", "x")
	s := sandbox{t, t.TempDir()}
	s.run(0, "init ~/w.yaml")
	s.fails(1, "init ~/w.yaml", "exists")
	s.run(0, "init ~/second.yaml")
	if printed, _ := s.run(0, "config-schema"); printed == "" || printed != s.read("walrill.schema.json") {
		t.Error("the schema is not beside the starter")
	}
	s.write("pw", "x")
	text := s.read("w.yaml")
	full := regexp.MustCompile(`(?m)# ( *[a-z_]+:( |$))`).ReplaceAllString(text, "$1")
	for _, text := range []string{text, strings.Replace(full, "/run/secrets/shop", "pw", 1)} {
		if err := s.load(text).Open(); err != nil {
			t.Error(err)
		}
	}
}

func TestEveryKeyIsInTheDocs(t *testing.T) {
	s := newSandbox(t)
	manual, err := os.ReadFile("../../docs/reference/config.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, keys := range [][]string{
		option.KeyNames(pipeline.New(console.New(nil, nil)).Settings), option.KeyNames(pipeline.NewSource().Options), option.KeyNames(pipeline.NewConsumer().Options), pipeline.CredentialKeys(),
	} {
		for _, key := range keys {
			if !strings.Contains(string(manual), "`"+key+"`") {
				s.Errorf("docs/reference/config.md leaves out %s", key)
			}
		}
	}
}
