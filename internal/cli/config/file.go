package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxBytes keeps a data file, named by mistake, out of memory.
const maxBytes = 4 << 20

// A File is a parsed config file.
type File struct {
	Path      string
	Settings  []Key // the top-level keys other than sources and consumers
	Sources   []Section
	Consumers []Section
}

// A Section is one named source or consumer.
type Section struct {
	Key
	Keys []Key
}

// Load reads and parses the file at path.
func Load(path string) (*File, error) {
	text, err := ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the config file: %w", err)
	}
	return Parse(path, text)
}

// ReadFile reads a file that is no larger than a config file may be.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	if len(text) > maxBytes {
		return nil, fmt.Errorf("%s is larger than 4 MiB", path)
	}
	return text, err
}

// Parse parses text as the contents of the file at path.
func Parse(path string, text []byte) (*File, error) {
	f := &File{Path: path}
	root, err := f.document(text)
	if err != nil {
		return nil, err
	}
	keys, err := Key{Name: "the file", Line: root.Line, file: f, value: root}.children()
	if err != nil {
		return nil, err
	}
	for _, k := range keys {
		switch {
		case k.Name == "sources":
			f.Sources, err = k.sections()
		case k.Name == "consumers":
			f.Consumers, err = k.sections()
		case strings.HasPrefix(k.Name, "x-"): // a home for anchors
		default:
			f.Settings = append(f.Settings, k)
		}
		if err != nil {
			return nil, err
		}
	}
	return f, nil
}

// Resolve makes a path relative to the file's folder, so that the file means
// the same from every working directory.
func (f *File) Resolve(path string) string { return resolve(filepath.Dir(f.Path), path) }

func resolve(base, path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(base, path)
}

// document returns the one document that is not empty.
func (f *File) document(text []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, fmt.Errorf("%s is empty; walrill init writes a starter", f.Path)
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, f.syntaxError(text, err)
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("%s: line %d: a second document starts here; remove the ---", f.Path, doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

// pasteMarks are what editors and web pages leave in a file, and the eye misses.
var pasteMarks = []struct {
	pattern *regexp.Regexp
	remedy  string
}{
	{regexp.MustCompile(`(?m)^ *\t`), "it is indented with a tab; indent with spaces"},
	{regexp.MustCompile(`(?m)(^ *|:)\x{a0}`), "it holds a no-break space; type a plain one"},
	{regexp.MustCompile("(?m)^```"), "it is a Markdown fence; remove it"},
}

func (f *File) syntaxError(source []byte, err error) error {
	for _, mark := range pasteMarks {
		if at := mark.pattern.FindIndex(source); at != nil {
			return fmt.Errorf("%s: line %d: %s", f.Path, 1+bytes.Count(source[:at[0]], []byte("\n")), mark.remedy)
		}
	}
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	hint := `check the indentation, and put quotes around a value that is "-", starts with * or @, or holds ${, ": " or " #"`
	switch {
	case strings.Contains(text, "unknown anchor"):
		// The anchor's name may be a password that starts with *.
		text, hint = "an alias names no anchor", "put quotes around a value that starts with *"
	case strings.Contains(text, "UTF-"), strings.Contains(text, "control characters"):
		hint = "save the file as UTF-8 text"
	}
	return fmt.Errorf("%s: %s; %s", f.Path, text, hint)
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (k Key) sections() ([]Section, error) {
	if isNull(k.value) || k.value.Kind == yaml.SequenceNode && len(k.value.Content) == 0 {
		return nil, nil
	}
	named, err := k.children()
	if err != nil {
		return nil, err
	}
	sections := make([]Section, len(named))
	for i, entry := range named {
		sections[i].Key = entry
		if entry.value.Kind == yaml.ScalarNode { // "name: URL" is short for "name: {url: URL}"
			entry.Name = "url"
			sections[i].Keys = []Key{entry}
		} else if sections[i].Keys, err = entry.children(); err != nil {
			return nil, err
		}
	}
	return sections, nil
}

// children returns the keys of a mapping, followed by those that it merges in.
func (k Key) children() ([]Key, error) {
	return k.collect(k.value, nil, map[*yaml.Node]bool{})
}

func (k Key) collect(n *yaml.Node, keys []Key, visited map[*yaml.Node]bool) ([]Key, error) {
	if n.Kind != yaml.MappingNode {
		return nil, k.Errorf(`%s must hold lines of the form "name: value"`, k.Shown())
	}
	if visited[n] {
		return keys, nil
	}
	visited[n] = true
	var merged []*yaml.Node
	earlier, lines := keys, map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		name, value := unalias(pair[0]), unalias(pair[1])
		child := Key{Name: name.Value, Line: pair[0].Line, file: k.file, value: value}
		switch {
		case name.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case name.Tag == "!!merge":
			merged = append(merged, value)
		case name.Kind != yaml.ScalarNode, n.Style == yaml.FlowStyle && isNull(value) && value.Value == "":
			// Perhaps the second half of a password with a comma in it.
			return nil, child.Errorf("inside { }, each key needs a value, and a value with a comma needs quotes")
		case lines[child.Name] != 0:
			return nil, child.Errorf("%s is given twice; it is also on line %d", child.Shown(), lines[child.Name])
		default:
			lines[child.Name] = child.Line
			if !slices.ContainsFunc(earlier, func(o Key) bool { return o.Name == child.Name }) {
				keys = append(keys, child)
			}
		}
	}
	for _, m := range merged {
		var err error
		if keys, err = k.collect(unalias(m), keys, visited); err != nil {
			return nil, err
		}
	}
	return keys, nil
}
