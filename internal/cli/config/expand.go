package config

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
)

// Expand replaces the variables in text. Every other $ stands for itself.
//
//	${NAME}           an environment variable, which must be set
//	${NAME:-default}  the same, or the default if it is unset or empty
//	${file:PATH}      a file's contents without the final newline; PATH is relative to base
//	$${               a literal ${
func Expand(text, base string) (string, error) {
	pieces, err := split(text, base)
	return join(pieces), err
}

// ExpandURL is Expand, except that a variable inside the credentials or a
// parameter's value is percent-encoded, so that it may hold any character.
func ExpandURL(text, base string) (string, error) {
	pieces, err := split(text, base)
	// The URL's shape is read from what was written, with variables left out.
	var written strings.Builder
	starts := make([]int, len(pieces))
	for i, p := range pieces {
		if starts[i] = written.Len(); !p.variable {
			written.WriteString(p.text)
		}
	}
	for i, p := range pieces {
		if !p.variable {
			continue
		}
		before, after := written.String()[:starts[i]], written.String()[starts[i]:]
		switch {
		case inValue.MatchString(before):
			pieces[i].text = escape(p.text)
		case inAuthority.MatchString(before) && beforeAt.MatchString(after):
			// A colon may part user from password, and is harmless in the password.
			pieces[i].text = strings.ReplaceAll(escape(p.text), "%3A", ":")
		}
	}
	return join(pieces), err
}

var (
	inValue     = regexp.MustCompile(`[?#](.*&)?[^&=]+=[^&]*$`)
	inAuthority = regexp.MustCompile(`://[^/?]*$`)
	beforeAt    = regexp.MustCompile(`^[^/?]*@`)
	variable    = regexp.MustCompile(`^\$\{(?:file:([^}]+)|([A-Za-z_]\w*)(:-[^}]*)?)\}`)
)

func escape(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }

type piece struct {
	text     string
	variable bool
}

func join(pieces []piece) string {
	var b strings.Builder
	for _, p := range pieces {
		b.WriteString(p.text)
	}
	return b.String()
}

func split(text, base string) ([]piece, error) {
	var pieces []piece
	for {
		i := strings.Index(text, "${")
		if i < 0 {
			return append(pieces, piece{text: text}), nil
		}
		if i > 0 && text[i-1] == '$' {
			pieces, text = append(pieces, piece{text: text[:i] + "{"}), text[i+2:]
			continue
		}
		m := variable.FindStringSubmatch(text[i:])
		if m == nil {
			return nil, errors.New("a ${ starts no variable; write ${NAME}, ${NAME:-default} or ${file:PATH}, and $${ for a literal ${")
		}
		value, err := lookup(resolve(base, m[1]), m[2], m[3])
		if err != nil {
			return nil, err
		}
		pieces, text = append(pieces, piece{text: text[:i]}, piece{value, true}), text[i+len(m[0]):]
	}
}

func lookup(path, name, fallback string) (string, error) {
	if path != "" {
		return readSecret(path)
	}
	value, set := os.LookupEnv(name)
	if fallback, given := strings.CutPrefix(fallback, ":-"); given && value == "" {
		return fallback, nil
	}
	if !set {
		return "", fmt.Errorf("the environment variable %s is not set", name)
	}
	return value, nil
}

// readSecret drops what editors add around a line: a byte order mark and the newline.
func readSecret(path string) (string, error) {
	text, err := ReadFile(path)
	return strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n"), err
}
