package params

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/walrill/walrill/internal/base/suggest"
)

// A Query reads a URL's parameters into a config. Each method leaves its
// target alone if the parameter is absent. Mistakes are collected for Err.
type Query struct {
	unread url.Values
	pairs  []string // as they were written
	known  []string
	forms  map[string]Form
	errs   []error
}

// An Error is a mistake in one parameter. It lets a caller that built the URL
// from something else, such as a config file, point at the mistake's origin.
type Error struct {
	Name  string
	Err   error           // what is wrong with the value; nil if the name is unknown
	Known []string        // for an unknown name, those that the URL takes
	Forms map[string]Form // of those
}

func (e *Error) Error() string {
	if e.Err != nil {
		return fmt.Sprintf("%v: parameter %s: %v", ErrInvalid, e.Name, e.Err)
	}
	hint := "this URL takes none"
	if len(e.Known) > 0 {
		hint = suggest.Hint(e.Name, e.Known)
	}
	return fmt.Sprintf("%v: unknown parameter %q; %s", ErrInvalid, e.Name, hint)
}

// Is makes every Error an [ErrInvalid].
func (e *Error) Is(target error) bool { return target == ErrInvalid }

func (e *Error) Unwrap() error { return e.Err }

// NewQuery starts reading u's parameters.
func NewQuery(u *url.URL) *Query {
	values, err := url.ParseQuery(u.RawQuery)
	q := &Query{unread: values, pairs: strings.Split(u.RawQuery, "&"), forms: map[string]Form{}}
	if err != nil {
		q.errs = append(q.errs, fmt.Errorf("%w: its parameters do not parse; write %% as %%25 and ; as %%3B", ErrInvalid))
	}
	return q
}

// Func passes the parameter's last value to set. The value is not repeated in
// the error, so set decides whether it may be shown.
func (q *Query) Func(name string, set func(value string) error) {
	if values := q.take(name); len(values) > 0 {
		if err := set(values[len(values)-1]); err != nil {
			q.errs = append(q.errs, &Error{Name: name, Err: err})
		}
	}
}

func (q *Query) take(name string) []string {
	q.known = append(q.known, name)
	values := q.unread[name]
	delete(q.unread, name)
	return values
}

// String reads text.
func (q *Query) String(name string, to *string) {
	q.read(name, Form{Kind: Text}, func(v string) error { *to = v; return nil })
}

// List reads comma-separated names. The parameter may be repeated. An empty one
// is refused: it is more likely a variable that was not set than a wish for the
// default, which may be all tables or no signature.
func (q *Query) List(name string, to *[]string) {
	q.forms[name] = Form{Kind: List}
	values := q.take(name)
	if len(values) == 0 {
		return
	}
	*to = nil
	for item := range strings.SplitSeq(strings.Join(values, ","), ",") {
		if item = strings.TrimSpace(item); item != "" {
			*to = append(*to, item)
		}
	}
	if len(*to) == 0 {
		q.errs = append(q.errs, &Error{Name: name, Err: errors.New("it is empty; leave it out to get the default")})
	}
}

// Map reads every parameter of the form name.KEY=VALUE.
func (q *Query) Map(name string, to *map[string]string) {
	q.known = append(q.known, name+".NAME")
	for full, values := range q.unread {
		if key, ok := strings.CutPrefix(full, name+"."); ok {
			if *to == nil {
				*to = map[string]string{}
			}
			(*to)[key] = values[len(values)-1]
			delete(q.unread, full)
		}
	}
}

// Bool reads a switch, as [ParseBool] does. A bare name means true. "name=" is
// a mistake: an empty variable leaves that, and must not switch anything on.
func (q *Query) Bool(name string, to *bool) {
	q.read(name, Form{Kind: Switch}, func(v string) (err error) {
		if v == "" && slices.Contains(q.pairs, name) {
			v = "true"
		}
		*to, err = ParseBool(v)
		return err
	})
}

// Int reads a whole number that is not negative.
func (q *Query) Int(name string, to *int) {
	q.read(name, Form{Kind: Count}, func(v string) (err error) {
		if *to, err = strconv.Atoi(v); err != nil || *to < 0 {
			return fmt.Errorf("%q is not a whole number, 0 or more", v)
		}
		return nil
	})
}

// Size reads a number of bytes, as [ParseSize] does.
func (q *Query) Size(name string, to *int64) {
	q.read(name, Form{Kind: Size}, func(v string) (err error) { *to, err = ParseSize(v); return err })
}

// Duration reads a length of time, as [ParseDuration] does.
func (q *Query) Duration(name string, to *time.Duration) {
	q.read(name, Form{Kind: Duration}, func(v string) (err error) { *to, err = ParseDuration(v); return err })
}

// Choice reads one of choices, in any letter case.
func Choice[T ~string](q *Query, name string, to *T, choices ...T) {
	form := Form{Kind: Text}
	for _, c := range choices {
		form.Choices = append(form.Choices, string(c))
	}
	q.read(name, form, func(v string) error {
		for _, c := range choices {
			if strings.EqualFold(v, string(c)) {
				*to = c
				return nil
			}
		}
		return fmt.Errorf("%q is not one of %q", v, choices)
	})
}

// Fill has read, a method of a Query, read a parameter into a field that is not
// set. One that is set wins, and the parameter is only checked.
func Fill[T comparable](read func(name string, to *T), name string, to *T) {
	var value T
	read(name, &value)
	*to = cmp.Or(*to, value)
}

// Pass takes out the named parameters unread, for a driver to interpret.
func (q *Query) Pass(names ...string) url.Values {
	passed := url.Values{}
	for _, name := range names {
		if values := q.take(name); values != nil {
			passed[name] = values
		}
	}
	return passed
}

// Err reports every bad value and every parameter that nothing asked for.
func (q *Query) Err() error {
	for _, pair := range q.pairs {
		if name, _, _ := strings.Cut(pair, "="); strings.Contains(name, "@") && q.isUnread(pair) {
			// In user?password@host, what reads as parameters is the password.
			return fmt.Errorf("%w: a parameter's name holds an @; write the login as user:password@host", ErrInvalid)
		}
	}
	errs := q.errs
	for _, name := range slices.Sorted(maps.Keys(q.unread)) {
		errs = append(errs, &Error{Name: name, Known: q.known, Forms: q.forms})
	}
	return errors.Join(errs...)
}

// isUnread reports whether nothing has asked for a name=value as it was written.
func (q *Query) isUnread(pair string) bool {
	escaped, _, _ := strings.Cut(pair, "=")
	name, err := url.QueryUnescape(escaped)
	return err != nil || strings.Contains(pair, ";") || q.unread.Has(name)
}

// Known returns the names that were asked for, with name.NAME for a map.
func (q *Query) Known() []string { return slices.Clone(q.known) }

// ParseBool reads true or false, yes or no, on or off, 1 or 0.
func ParseBool(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", s)
}

// ParseSize reads a size such as 4096, 640MB or 1.5GiB.
func ParseSize(s string) (int64, error) {
	n, err := humanize.ParseBytes(strings.TrimSpace(s))
	// humanize drops commas, which would read 1,5GB as 15GB.
	if err != nil || n > math.MaxInt64 || strings.Contains(s, ",") {
		return 0, fmt.Errorf("%q is not a size; write it like 640MB or 1.5GiB", s)
	}
	return int64(n), nil
}

// ParseDuration reads a length of time such as 500ms, 1h30m or 7d.
func ParseDuration(s string) (time.Duration, error) {
	text, unit := strings.ToLower(strings.ReplaceAll(s, " ", "")), int64(1)
	if days, ok := strings.CutSuffix(text, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		text, unit = days+"h", 24
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || int64(d) > math.MaxInt64/unit {
		return 0, fmt.Errorf("%q is not a length of time; write it like 500ms, 30s, 2h or 7d", s)
	}
	return time.Duration(int64(d) * unit), nil
}

// Has reports whether the parameter is there, and not read yet.
func (q *Query) Has(name string) bool { return q.unread.Has(name) }

// Rest takes out every parameter that nothing has asked for, for a later reader.
// They are as they were written: encoded anew, a bare switch would become "name=".
func (q *Query) Rest() string {
	rest := strings.Join(slices.DeleteFunc(slices.Clone(q.pairs), func(pair string) bool { return !q.isUnread(pair) }), "&")
	q.unread = url.Values{}
	return rest
}
