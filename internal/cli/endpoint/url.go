package endpoint

import (
	"errors"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/conn/sqlitedb"
)

// StdoutScheme stands for the URL "-".
const StdoutScheme = "-"

var schemePattern = regexp.MustCompile(`^(?:([A-Za-z][A-Za-z0-9+.-]*)://|(file|sqlite|parquet|iceberg):|(-)(?:\?|$))`)

// Scheme returns a URL's scheme in lower case, or "". It asks for the
// slashes so that the "user" of "user:password@host" is not taken for one.
func Scheme(rawURL string) string {
	m := schemePattern.FindStringSubmatch(rawURL)
	if m == nil {
		return ""
	}
	return strings.ToLower(m[1] + m[2] + m[3])
}

// Parse parses a URL of any scheme that has a host.
func Parse(rawURL string) (*url.URL, error) { return params.ParseURL(rawURL, Scheme(rawURL)) }

// queryOf returns a URL's parameters. A ? in a password does not start them.
func queryOf(rawURL string) (query string, present bool) {
	if u, err := Parse(rawURL); err == nil && !IsPath(rawURL) {
		return u.RawQuery, u.RawQuery != "" || u.ForceQuery
	}
	_, query, present = strings.Cut(rawURL, "?")
	return query, present
}

// Query starts reading a URL's parameters.
func Query(rawURL string) *params.Query {
	query, _ := queryOf(rawURL)
	return params.NewQuery(&url.URL{RawQuery: query})
}

// Parameters returns those of a URL's parameters that can be read, with a webhook's after the #.
func Parameters(rawURL string) url.Values {
	query, _ := queryOf(rawURL)
	if u, err := Parse(rawURL); err == nil && isWeb(rawURL) {
		query += "&" + u.EscapedFragment()
	}
	values, _ := url.ParseQuery(query)
	return values
}

// isWeb reports whether a URL is a webhook's.
func isWeb(rawURL string) bool { return Scheme(rawURL) == "http" || Scheme(rawURL) == "https" }

// IsPath reports whether a URL names a file or a directory, and no host.
func IsPath(rawURL string) bool {
	return Scheme(rawURL) == "file" || Scheme(rawURL) == "sqlite" || IsDirectory(rawURL)
}

// IsDirectory reports whether a URL names a directory. One that holds a second URL
// does not: its destination refuses it, and it may have a password.
func IsDirectory(rawURL string) bool {
	scheme := Scheme(rawURL)
	return (scheme == "parquet" || scheme == "iceberg") && !strings.Contains(pathOf(rawURL), "://")
}

func pathOf(rawURL string) string {
	_, rest, _ := strings.Cut(rawURL, ":")
	path, _, _ := strings.Cut(strings.TrimPrefix(rest, "//"), "?")
	return path
}

// FilePath returns the path of such a URL, or "" if it has none. It expands ~/,
// which a shell leaves alone after the scheme.
func FilePath(rawURL string) string {
	if Scheme(rawURL) == "sqlite" {
		path, _, _ := sqlitedb.ParseURL(rawURL) // the connector reports a mistake
		return path
	}
	path := pathOf(rawURL)
	if plain, err := url.PathUnescape(path); err == nil && Scheme(rawURL) == "iceberg" {
		path = plain
	}
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return home + path[1:]
	}
	return path
}

// AddParams appends encoded parameters to a URL's own. A webhook's go after the
// #: in the query, a mistyped one would be sent to the endpoint.
func AddParams(rawURL, encoded string) string {
	switch u, err := Parse(rawURL); {
	case err != nil || IsPath(rawURL):
	case isWeb(rawURL):
		return withFragment(u, strings.TrimPrefix(u.EscapedFragment()+"&"+encoded, "&"))
	case u.Fragment != "" || strings.HasSuffix(rawURL, "#"): // which would swallow them
		u.RawQuery = strings.TrimPrefix(u.RawQuery+"&"+encoded, "&")
		return u.String()
	}
	if _, present := queryOf(rawURL); present {
		return rawURL + "&" + encoded
	}
	return rawURL + "?" + encoded
}

// WithLogin replaces a URL's user and password, each unless it is nil.
func WithLogin(rawURL string, newUser, newPassword *string) (string, error) {
	if newUser == nil && newPassword == nil || Scheme(rawURL) == "" {
		return rawURL, nil
	}
	if !strings.Contains(rawURL, "://") || IsPath(rawURL) {
		return "", errors.New("this URL takes no user or password")
	}
	u, err := Parse(rawURL)
	if err != nil {
		return "", err
	}
	user := u.User.Username()
	password, hasPassword := u.User.Password()
	if newUser != nil {
		user = *newUser
	}
	if newPassword != nil {
		password, hasPassword = *newPassword, true
	}
	if u.User = url.User(user); hasPassword {
		u.User = url.UserPassword(user, password)
	}
	login, rest, _ := strings.Cut(u.String(), "@")
	if back, err := Parse(u.String()); err != nil || back.User.String() != u.User.String() {
		rest = strings.ReplaceAll(rest, "@", "%40") // a later @ was taken for the password's end
	}
	return login + "@" + rest, nil
}

// ParamErrors finds every mistake in a URL parameter that err holds.
func ParamErrors(err error) (found []*params.Error) {
	switch err := err.(type) { //nolint:errorlint // this is the walk that errors.As would do
	case *params.Error:
		return []*params.Error{err}
	case interface{ Unwrap() error }:
		return ParamErrors(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			found = append(found, ParamErrors(inner)...)
		}
	}
	return found
}

// Redact is a URL with no secret, not even in a webhook's path.
func Redact(rawURL string) string {
	if u, err := Parse(rawURL); err == nil && isWeb(rawURL) {
		return u.Scheme + "://" + u.Host
	}
	if IsDirectory(rawURL) {
		return Scheme(rawURL) + ":" + pathOf(rawURL)
	}
	return params.Redact(rawURL)
}

// HideSecrets redacts the URLs of a command line in text. Cobra and the
// system repeat an argument that they cannot use, and it may be a URL that
// was put in the wrong place.
func HideSecrets(text string, args []string) string {
	hide := func(secret, shown string) {
		quoted := strconv.Quote(secret)
		text = strings.NewReplacer(secret, shown, quoted[1:len(quoted)-1], shown).Replace(text)
	}
	for _, arg := range args {
		if !strings.Contains(arg, "://") && (!strings.Contains(arg, ":") || !strings.Contains(arg, "@")) {
			continue
		}
		name, value, _ := strings.Cut(arg, "=")
		switch colon := strings.Index(name, ":"); {
		case !strings.HasPrefix(arg, "-"):
			hide(arg, Redact(arg))
		case colon < 0:
			hide(value, Redact(value))
		default:
			// The URL has run into its flag, as in "--from URL" given as one
			// argument. The message may hold all of it, or all up to an =.
			hide(arg[colon:], ":...")
			if strings.Trim(name[colon:], ":/") != "" {
				hide(name[colon:], ":...")
			}
		}
	}
	return text
}
