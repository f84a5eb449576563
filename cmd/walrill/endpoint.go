package main

import (
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/internal/params"
	"github.com/walrill/walrill/internal/suggest"
)

// stdoutScheme stands for the URL "-".
const stdoutScheme = "-"

var schemePattern = regexp.MustCompile(`^(?:([A-Za-z][A-Za-z0-9+.-]*)://|(file):|(-)(?:\?|$))`)

// schemeOf returns a URL's scheme in lower case, or "". It asks for the
// slashes so that the "user" of "user:password@host" is not taken for one.
func schemeOf(rawURL string) string {
	m := schemePattern.FindStringSubmatch(rawURL)
	if m == nil {
		return ""
	}
	return strings.ToLower(m[1] + m[2] + m[3])
}

func findSource(rawURL string) (sourceKind, error) {
	var known []string
	for _, kind := range sourceKinds {
		if slices.Contains(kind.schemes, schemeOf(rawURL)) {
			return kind, nil
		}
		known = append(known, kind.example)
	}
	return sourceKind{}, unknownScheme("source", rawURL, known)
}

func findDestination(rawURL string) (destinationKind, error) {
	var known []string
	for _, kind := range destinationKinds {
		if slices.Contains(kind.schemes, schemeOf(rawURL)) {
			return kind, nil
		}
		known = append(known, kind.example)
	}
	return destinationKind{}, unknownScheme("destination", rawURL, known)
}

func unknownScheme(role, rawURL string, examples []string) error {
	problem := "it is not a URL"
	if scheme := schemeOf(rawURL); scheme != "" {
		problem = fmt.Sprintf("%q is no kind of %s", scheme, role)
	}
	return fmt.Errorf("%s; write one of:\n  %s", problem, strings.Join(examples, "\n  "))
}

// endpointHelp lists the URLs that this build takes.
func endpointHelp() string {
	var b strings.Builder
	b.WriteString("Sources:")
	for _, kind := range sourceKinds {
		b.WriteString("\n  " + kind.example)
	}
	b.WriteString("\n\nDestinations:")
	for _, kind := range destinationKinds {
		b.WriteString("\n  " + kind.example)
	}
	return b.String()
}

// parseURL parses a URL of any scheme that has a host.
func parseURL(rawURL string) (*url.URL, error) { return params.ParseURL(rawURL, schemeOf(rawURL)) }

// queryOf returns a URL's parameters. A ? in a password does not start them.
func queryOf(rawURL string) (query string, present bool) {
	if u, err := parseURL(rawURL); err == nil && schemeOf(rawURL) != "file" {
		return u.RawQuery, u.RawQuery != "" || u.ForceQuery
	}
	_, query, present = strings.Cut(rawURL, "?")
	return query, present
}

// addQuery appends encoded parameters to a URL's own.
func addQuery(rawURL, encoded string) string {
	if _, present := queryOf(rawURL); present {
		return rawURL + "&" + encoded
	}
	return rawURL + "?" + encoded
}

// filePath returns the path of a file: URL. It expands ~/, which a shell leaves
// alone after "file:".
func filePath(rawURL string) string {
	path, _, _ := strings.Cut(strings.TrimPrefix(rawURL[len("file:"):], "//"), "?")
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return home + path[1:]
	}
	return path
}

// lineFormat opens the format that a URL's parameters describe, for a
// destination that has no parameters of its own.
func lineFormat(rawURL string) (consumer.Format, error) {
	query, _ := queryOf(rawURL)
	q := params.NewQuery(&url.URL{RawQuery: query})
	format, err := readFormat(q)
	if err != nil {
		return nil, err
	}
	return format, q.Err()
}

// readFormat takes the parameter "format", and that format's own, from q.
func readFormat(q *params.Query) (consumer.Format, error) {
	name := "json"
	q.String("format", &name)
	for _, kind := range formatKinds {
		if strings.EqualFold(kind.name, name) {
			return kind.open(q)
		}
	}
	return nil, &params.Error{
		Name: "format",
		Err:  fmt.Errorf("there is no format %q; did you mean %q?", name, suggest.Nearest(name, formatNames())),
	}
}

func formatNames() []string {
	var names []string
	for _, kind := range formatKinds {
		names = append(names, kind.name)
	}
	return names
}
