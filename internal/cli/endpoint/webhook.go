package endpoint

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/webhook"
	"github.com/walrill/walrill/internal/base/params"
)

func withFragment(u *url.URL, encoded string) string {
	u.Fragment, u.RawFragment = "", ""
	return u.String() + "#" + strings.ReplaceAll(encoded, "@", "%40")
}

func openWebhook(t Target) (consumer.Consumer, error) {
	u, err := Parse(t.URL)
	if err != nil {
		return nil, err
	}
	options := u.EscapedFragment()
	if name := u.Query().Get("format"); name != "" {
		options = "format=" + url.QueryEscape(name) + "&" + options
	}
	q := params.NewQuery(&url.URL{RawQuery: options})
	format, err := readFormat(q)
	if err != nil {
		return nil, err
	}
	config := webhook.Config{URL: withFragment(u, q.Rest()), Format: format}
	formatOptions := slices.DeleteFunc(q.Known(), func(name string) bool { return name == "format" })
	if err := errors.Join(q.Err(), refuseInQuery(u.Query(), formatOptions)); err != nil {
		return nil, err
	}
	return webhook.New(config), suggestAlso(config.Validate(), formatOptions, q.Forms())
}

// refuseInQuery refuses a format's option before the #. Its name, such as
// "prefix", may as well be the endpoint's.
func refuseInQuery(query url.Values, options []string) error {
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if family, _, dotted := strings.Cut(name, "."); slices.Contains(options, name) || dotted && slices.Contains(options, family+".NAME") {
			return &params.Error{Name: name, Err: fmt.Errorf("an option of the format goes after a #; if it is meant for the endpoint, write query.%s", name)}
		}
	}
	return nil
}

// suggestAlso adds to the names that err offers for an unknown parameter.
func suggestAlso(err error, names []string, forms map[string]params.Form) error {
	var mistakes []error
	for _, bad := range ParamErrors(err) {
		all := maps.Clone(forms)
		maps.Copy(all, bad.Forms)
		mistakes = append(mistakes, &params.Error{Name: bad.Name, Err: bad.Err, Known: slices.Concat(bad.Known, names), Forms: all})
	}
	if len(mistakes) == 0 {
		return err
	}
	return fmt.Errorf("webhook: %w", errors.Join(mistakes...))
}
