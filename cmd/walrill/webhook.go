package main

import (
	"net/url"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/webhook"
	"github.com/walrill/walrill/internal/params"
)

// addFragment puts options after the #. In the query, a mistyped one would be
// sent to the endpoint.
func addFragment(rawURL, encoded string) string {
	u, err := parseURL(rawURL)
	if err != nil {
		return rawURL // the destination will say why
	}
	if u.Fragment != "" {
		encoded = u.EscapedFragment() + "&" + encoded
	}
	return withFragment(u, encoded)
}

func withFragment(u *url.URL, encoded string) string {
	u.Fragment, u.RawFragment = "", ""
	return u.String() + "#" + encoded
}

func openWebhook(t target) (consumer.Consumer, error) {
	u, err := parseURL(t.URL)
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
	config := webhook.Config{URL: withFragment(u, q.Rest().Encode()), Format: format}
	if err := q.Err(); err != nil {
		return nil, err
	}
	return webhook.New(config), config.Validate()
}
