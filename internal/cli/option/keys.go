package option

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/cli/config"
)

// LookupKey returns the flag that a key of the config file stands for, or nil.
func LookupKey(flags *pflag.FlagSet, key config.Key) *pflag.Flag {
	return flags.Lookup(strings.ReplaceAll(key.Name, "_", "-"))
}

// KeyName returns the key of the config file that stands for a flag.
func KeyName(f *pflag.Flag) string { return strings.ReplaceAll(f.Name, "-", "_") }

func KeyNames(flags *pflag.FlagSet) (names []string) {
	flags.VisitAll(func(f *pflag.Flag) { names = append(names, KeyName(f)) })
	return names
}

func isPath(key config.Key) bool {
	text, _ := key.Text()
	return NamesFile(key.Name, text)
}

// NamesFile reports whether text, as the value of a key or a parameter, is a path.
func NamesFile(name, text string) bool {
	switch strings.TrimPrefix(name, "registry_") {
	case "tls_ca", "tls_cert", "tls_key":
		return !strings.Contains(text, "-----BEGIN")
	case "sslrootcert":
		return text != "system"
	case "dir", "index_dir", "hash_key_file", "credentials", "sslcert", "sslkey", "passfile", "servicefile":
		return true
	}
	return false
}

// SetFlag gives a flag the value of a key.
func SetFlag(flag *pflag.Flag, key config.Key) error {
	values, err := flagValues(flag, key)
	if err != nil {
		return err
	}
	if flag.Changed { // as both retry_for and retry-for
		return key.Errorf("%s is given twice", key.Shown())
	}
	for _, value := range values {
		if err := flag.Value.Set(value); err != nil {
			return key.Errorf("%s: %w", key.Shown(), err)
		}
	}
	flag.Changed = true
	return nil
}

// flagValues returns the texts to set a flag to, one after the other.
func flagValues(flag *pflag.Flag, key config.Key) ([]string, error) {
	_, repeats := flag.Value.(pflag.SliceValue)
	switch {
	case repeats && key.IsList():
		return key.List()
	case repeats && key.IsMap():
		var values []string
		err := eachEntry(key, func(name, value string) { values = append(values, name+"="+value) })
		return values, err
	case isPath(key):
		path, err := key.Path()
		return []string{path}, err
	}
	text, err := key.Text()
	if err == nil && flag.Value.Type() == "bool" {
		on, err := params.ParseBool(text)
		if err != nil {
			return nil, key.Errorf("%s is neither true nor false", key.Shown())
		}
		text = strconv.FormatBool(on)
	}
	return []string{text}, err
}

// AddParam makes a key into a parameter of a URL, or a map into several.
func AddParam(to url.Values, key config.Key) error {
	switch {
	case key.IsMap():
		return eachEntry(key, func(name, value string) { to.Set(key.Name+"."+name, value) })
	case isPath(key):
		path, err := key.Path()
		to.Set(key.Name, path)
		return err
	}
	items, err := key.List()
	text := strings.Join(items, ",")
	if err == nil && key.Name == "tables" && strings.Trim(text, ", ") == "" {
		return key.Errorf(`"tables" is empty; remove the key to capture all tables`)
	}
	to.Set(key.Name, text)
	return err
}

// eachEntry visits a map's entries. A list is joined with commas.
func eachEntry(key config.Key, visit func(name, value string)) error {
	entries, err := key.Map()
	for _, entry := range entries {
		items, err := entry.List()
		if err != nil {
			return err
		}
		visit(entry.Name, strings.Join(items, ","))
	}
	return err
}
