// Package schema describes walrill.yaml as a JSON Schema, for editors. It decides no key
// itself: it reads the flags, and asks each source and destination for its parameters.
package schema

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
)

// FileName is what the starter's first line calls the schema.
const FileName = "walrill.schema.json"

// A node is a schema in draft 7, which every editor knows. The zero one allows anything.
type node struct {
	Schema      string `json:"$schema,omitempty"`
	Ref         string `json:"$ref,omitempty"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`

	Type     []string `json:"type,omitempty"`
	Enum     []string `json:"enum,omitempty"`
	Pattern  string   `json:"pattern,omitempty"`
	Minimum  *int     `json:"minimum,omitempty"`
	Maximum  *int     `json:"maximum,omitempty"`
	Examples []string `json:"examples,omitempty"`
	Items    *node    `json:"items,omitempty"`
	MinItems int      `json:"minItems,omitempty"`

	Required   []string        `json:"required,omitempty"`
	Names      *node           `json:"propertyNames,omitempty"`
	Properties map[string]node `json:"properties,omitempty"`
	Patterns   map[string]node `json:"patternProperties,omitempty"`
	Others     json.RawMessage `json:"additionalProperties,omitempty"`

	AllOf []node `json:"allOf,omitempty"`
	AnyOf []node `json:"anyOf,omitempty"`
	If    *node  `json:"if,omitempty"`
	Then  *node  `json:"then,omitempty"`

	Definitions map[string]node `json:"definitions,omitempty"`
}

var noOthers = json.RawMessage("false")

func (n node) encode() []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(n) // plain data, which cannot fail
	return text.Bytes()
}

func of(types ...string) node { return node{Type: types} }

func ref(name string) node { return node{Ref: "#/definitions/" + name} }

// described wraps a reference, beside which draft 7 ignores everything.
func (n node) described(text string) node {
	if n.Ref != "" {
		n = node{AllOf: []node{n}}
	}
	n.Description = text
	return n
}

// Generate returns the schema for the build of the command that a belongs to.
func Generate(a *console.App) []byte {
	root := node{
		Schema: "http://json-schema.org/draft-07/schema#", Title: "Walrill's config file",
		Type: []string{"object"}, Properties: keysOf(pipeline.New(a.Fork()).Settings),
		Patterns: map[string]node{"^x-": {Description: "a home for anchors"}}, Others: noOthers,
		Definitions: values(),
	}
	root.addSections("sources", "the databases to capture, by name", &pipeline.NewSource().Spec, sourceKinds())
	root.addSections("consumers", "the destinations to deliver to, by name", &pipeline.NewConsumer().Spec, destinationKinds(a))
	return root.encode()
}

// addSections adds the key that holds the sources, or the consumers. Which keys one
// may have follows from its URL's scheme, unless that is in a variable.
func (n *node) addSections(key, description string, spec *pipeline.Spec, kinds []kind) {
	spec.AddSectionKeys()
	common := keysOf(spec.Options)
	for _, name := range pipeline.CredentialKeys() {
		common[name] = ref(string(params.Text)).described("the login, in place of that in the URL")
	}
	url := node{Description: "where it is", Type: []string{"string"}}
	common["url"] = ref(spec.Role + "-url")

	section, schemes := node{Type: []string{"object"}, Required: []string{"url"}, Properties: common}, []string(nil)
	for _, k := range kinds {
		url.Examples, schemes = append(url.Examples, k.example), append(schemes, k.schemes...)
		name := spec.Role + "-" + strings.Replace(k.schemes[0], "-", "stdout", 1)
		n.Definitions[name] = k.describe(slices.Collect(maps.Keys(common)))
		matches := node{Required: []string{"url"}, Properties: map[string]node{"url": {Pattern: startsWith(k.schemes)}}}
		section.AllOf = append(section.AllOf, node{If: &matches, Then: new(ref(name))})
	}
	url.Pattern = startsWith(schemes) + `|^[^:]*\$\{`
	n.Definitions[spec.Role+"-url"], n.Definitions[spec.Role] = url, section

	// Not anyOf, for which an editor would report both forms' complaints.
	entry := node{Type: []string{"object", "string"}, AllOf: []node{
		{If: new(of("object")), Then: new(ref(spec.Role))},
		{If: new(of("string")), Then: new(ref(spec.Role + "-url"))},
	}}
	n.Properties[key] = node{Description: description, Type: []string{"object", "null"}, Names: &node{Pattern: pipeline.NamePattern}, Others: entry.encode()}
}

func startsWith(schemes []string) string {
	quoted := make([]string, len(schemes))
	for i, scheme := range schemes {
		quoted[i] = regexp.QuoteMeta(scheme)
	}
	return `^(` + strings.Join(quoted, "|") + `)([:?]|$)`
}

// keysOf describes the keys that stand for flags.
func keysOf(flags *pflag.FlagSet) map[string]node {
	keys := map[string]node{}
	flags.VisitAll(func(f *pflag.Flag) {
		value := valueOf(params.Form{Kind: params.Kind(f.Value.Type())})
		switch v := f.Value.(type) {
		case option.ChoiceValue:
			value = valueOf(params.Form{Choices: v.All})
		case option.ListValue: // whose pairs may be written as a map
			value = node{AnyOf: []node{value, ref(string(params.Map))}}
		}
		_, usage := pflag.UnquoteUsage(f)
		keys[option.KeyName(f)] = value.described(usage)
	})
	return keys
}
