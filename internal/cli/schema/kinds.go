package schema

import (
	"io"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/sinkkit/message"
)

// A kind is one of source or of destination.
type kind struct {
	schemes []string
	example string
	open    func(url string) error // does no I/O
}

func newKind(schemes []string, example string, open func(string) error) kind {
	example, _, _ = strings.Cut(example, " ") // a remark may follow
	return kind{schemes, example, open}
}

func sourceKinds() (all []kind) {
	for _, k := range endpoint.Sources {
		all = append(all, newKind(k.Schemes, k.Example, func(url string) error {
			_, err := k.Open(url)
			return err
		}))
	}
	return all
}

func destinationKinds(a *console.App) (all []kind) {
	for _, k := range a.Destinations {
		all = append(all, newKind(k.Schemes, k.Example, func(url string) error {
			c, err := k.Open(endpoint.Target{URL: url, Name: "name", Stdout: io.Discard, Logger: slog.New(slog.DiscardHandler)})
			if err != nil {
				return err
			}
			return pipeline.CloseConsumer(c)
		}))
	}
	return all
}

// parameters learns what the kind's URLs take from their complaint about an unknown
// parameter. That may depend on the scheme and on the format, so it tries each.
func (k kind) parameters() map[string]params.Form {
	urls := []string{k.example}
	for _, scheme := range k.schemes {
		urls = append(urls, scheme+"://app@host/name", scheme+"://host/name")
	}
	found := map[string]params.Form{}
	var formats []string
	for _, url := range urls {
		for _, format := range append(endpoint.FormatNames(), message.Walrill, "") {
			query := "unheard_of=1"
			if format != "" {
				query += "&format=" + format
			}
			mistakes := endpoint.ParamErrors(k.open(endpoint.AddParams(url, query)))
			if len(mistakes) == 0 || slices.ContainsFunc(mistakes, func(e *params.Error) bool { return e.Name == "format" }) {
				continue
			}
			if format != "" && !slices.Contains(formats, format) {
				formats = append(formats, format)
			}
			for _, e := range mistakes {
				for _, name := range e.Known {
					if _, has := found[name]; !has || e.Forms[name].Kind != "" {
						found[name] = e.Forms[name]
					}
				}
			}
		}
	}
	if _, has := found["format"]; has {
		found["format"] = params.Form{Choices: formats}
	}
	return found
}

// describe allows the kind's parameters and the common keys, and no others.
func (k kind) describe(common []string) node {
	parameters := k.parameters()
	if len(parameters) == 0 {
		return node{}
	}
	n := node{Properties: map[string]node{}, Patterns: map[string]node{}, Others: noOthers}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		form := parameters[name]
		key, isMap := strings.CutSuffix(name, ".NAME")
		switch {
		case isMap:
			form.Kind, n.Patterns["^"+regexp.QuoteMeta(key+".")] = params.Map, ref(string(params.List))
		case form.Kind == "": // a driver's may well be a list
			form.Kind = params.List
		}
		n.Properties[key] = valueOf(form).described(meanings[key])
	}
	for _, name := range common {
		n.Properties[name] = node{}
	}
	return n
}
