package schema

import "github.com/walrill/walrill/internal/base/params"

// variable matches a value that is not known until it is expanded.
const variable = `\$\{`

// values defines each kind of value. The command takes a few more spellings, such as
// other letter case, but an editor should teach one.
func values() map[string]node {
	text := of("string", "number", "boolean")
	list := node{Type: append([]string{"array"}, text.Type...), Items: &text, MinItems: 1}
	written := func(description, pattern string, types ...string) node {
		return node{Description: description, Type: append(types, "string"), Pattern: "^(" + pattern + ")$|" + variable, Minimum: new(0)}
	}
	duration := written("a length of time, such as 500ms, 30s, 2h or 7d", `0|[0-9.]+ ?d|([0-9.]+ ?(ns|us|µs|ms|s|m|h) ?)+`, "integer")
	duration.Maximum = new(0) // any other number needs a unit
	return map[string]node{
		string(params.Text):     text,
		string(params.List):     list,
		string(params.Map):      {Type: []string{"object"}, Others: list.encode()},
		string(params.Switch):   written("true or false", "true|false|yes|no|on|off|0|1", "boolean", "integer"),
		string(params.Count):    written("a whole number", `[0-9]+`, "integer"),
		string(params.Size):     written("a size, such as 640MB or 1.5GiB", `[0-9.]+ ?([KMGTPEkmgtpe][Ii]?)?[Bb]?`, "integer"),
		string(params.Duration): duration,
	}
}

// valueOf takes a kind that it does not know for text.
func valueOf(f params.Form) node {
	if len(f.Choices) > 0 {
		return node{AnyOf: []node{{Enum: f.Choices}, {Type: []string{"string"}, Pattern: variable}}}
	}
	if _, known := values()[string(f.Kind)]; known {
		return ref(string(f.Kind))
	}
	return ref(string(params.Text))
}
