package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/testing/manual"
)

// manualPages also sets the variables that the pages' examples use.
func manualPages(t *testing.T) []manual.Page {
	t.Helper()
	t.Setenv("PGPASSWORD", "secret")
	t.Setenv("SECRET", "whsec_"+strings.Repeat("A", 32))
	pages, err := manual.Read(os.DirFS("../.."))
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

func TestCommandLinesInThePagesParse(t *testing.T) {
	checked := 0
	for _, page := range manualPages(t) {
		for _, script := range shellExcerpts(page) {
			lines, err := walrillCalls(script.Text)
			if err != nil {
				t.Errorf("%s: %v", script.Where(), err)
			}
			for _, args := range lines {
				checked++
				if err := rehearse(args); err != nil {
					t.Errorf("%s: walrill %s: %v", script.Where(), strings.Join(args, " "), err)
				}
			}
		}
	}
	if checked == 0 {
		t.Error("found no command line")
	}
}

func TestMistakesInACommandLineAreFound(t *testing.T) {
	for script, want := range map[string]string{
		"walrill rnu":                                       "unknown command",
		"walrill log fix":                                   "unknown command",
		"go run ./cmd/walrill demo --fast":                  "unknown flag",
		"sudo -u walrill walrill status [--yaml]":           "unknown flag",
		"walrill run \\\n --durability never":               "must be one of",
		"walrill run --from 'mysql://a@db/shop?tabels=x'":   "tabels",
		"true && walrill run --to file:x --format protobuf": "no format",
	} {
		lines, err := walrillCalls(script)
		for _, args := range lines {
			err = errors.Join(err, rehearse(args))
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", script, err, want)
		}
	}
}

func TestConfigsInThePagesLoad(t *testing.T) {
	dir := t.TempDir()
	password := filepath.Join(dir, "password")
	if err := os.WriteFile(password, []byte("secret"), 0o600); err != nil {
		t.Fatal(err)
	}
	secretFile := regexp.MustCompile(`/run/secrets/\w+`)
	for _, page := range manualPages(t) {
		for _, block := range page.Blocks {
			if block.Language != "yaml" {
				continue
			}
			// The padding makes a message's line the page's.
			text := strings.Repeat("\n", block.Line-1) + secretFile.ReplaceAllLiteralString(block.Text, password)
			p := pipeline.New(console.New(io.Discard, io.Discard))
			p.Dir, p.ConfigPath = dir, filepath.Join(dir, filepath.Base(page.Path))
			if err := os.WriteFile(p.ConfigPath, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			file, err := p.ReadSettings()
			if err == nil {
				err = errors.Join(p.ReadSources(file), p.ReadConsumers(file, ""))
			}
			if err == nil {
				err = errors.Join(p.Open(), p.Close())
			}
			if err != nil {
				t.Errorf("%s: %v", block.Where(), err)
			}
		}
	}
}

// promptedLine matches a command in a transcript or a systemd unit.
var promptedLine = regexp.MustCompile(`(?m)^(?:\$ |ExecStart=)(.*)`)

// shellExcerpts returns all of a page that a reader would give to a shell.
func shellExcerpts(page manual.Page) (scripts []manual.Excerpt) {
	for _, block := range page.Blocks {
		if block.Language == "sh" {
			scripts = append(scripts, block.Excerpt)
		}
		for _, m := range promptedLine.FindAllStringSubmatch(block.Text, -1) {
			scripts = append(scripts, manual.Excerpt{Path: block.Path, Line: block.Line, Text: m[1]})
		}
	}
	for _, span := range page.Spans {
		if strings.HasPrefix(span.Text, "walrill ") {
			scripts = append(scripts, span.Excerpt)
		}
	}
	return scripts
}

var (
	walrillCall  = regexp.MustCompile(`^(sudo -u \S+ |go run )?(\S*/)?walrill$`)
	optionalFlag = regexp.MustCompile(`\[(--[^]]*)\]`)
	placeholder  = regexp.MustCompile(`^[A-Z]+$`)
)

// walrillCalls returns the arguments of each call of walrill in a script.
func walrillCalls(script string) (calls [][]string, err error) {
	file, err := syntax.NewParser().Parse(strings.NewReader(optionalFlag.ReplaceAllString(script, "$1")), "")
	if err != nil {
		return nil, err
	}
	for node := range syntax.Preorder(file) {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			continue
		}
		var words []string
		for i, word := range call.Args {
			if words = append(words, word.Lit()); walrillCall.MatchString(strings.Join(words, " ")) {
				args, err := expand.Fields(nil, call.Args[i+1:]...)
				if err != nil {
					return nil, err
				}
				calls = append(calls, args)
				break
			}
		}
	}
	return calls, nil
}

// rehearse parses a command line and opens its source and destination, which
// does no I/O. A value in capitals is the reader's to fill in.
func rehearse(args []string) error {
	a := console.New(io.Discard, io.Discard)
	root := newRoot(a)
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	cmd, args, err := root.Find(args)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	flags := cmd.Flags()
	flags.AddFlagSet(cmd.InheritedFlags())

	p, from, to := pipeline.New(a), pipeline.NewSource(), pipeline.NewConsumer()
	p.Dir = "data"
	ends := option.NewSet()
	for _, group := range []*pflag.FlagSet{from.Naming, from.Options, to.Naming, to.Options} {
		ends.AddFlagSet(group)
	}
	err = flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		if placeholder.MatchString(value) {
			return nil
		}
		if ends.Lookup(flag.Name) != nil {
			_ = ends.Set(flag.Name, value) // the command's own flag is the judge
		}
		return flags.Set(flag.Name, value)
	})
	if err != nil {
		return err
	}
	if err := cmd.ValidateArgs(flags.Args()); err != nil {
		return err
	}
	// The --from of apply is a broker.
	if from.URL != "" && cmd.Name() != "apply" {
		p.Sources = append(p.Sources, from)
	}
	p.Consumers = append(p.Consumers, to)
	if _, err := a.Destinations.Find(to.URL); errors.Is(err, endpoint.ErrNoIceberg) {
		to.URL = "parquet:lake" // the other module's tests know its URLs
	}
	return errors.Join(from.ExpandURL(), to.ExpandURL(), p.Open(), p.Close())
}
