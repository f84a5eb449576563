package mysql

import (
	"slices"
	"strings"

	"github.com/walrill/walrill/internal/sourcekit"
	"github.com/walrill/walrill/sources/mysql/internal/myconn"
)

// condition joins the conditions for t.
func condition(where map[string]string, t myconn.Table) string {
	return allOf(sourcekit.Matching(where, t.String())...)
}

// allOf joins users' conditions. Each ends its line, in case it ends in a comment.
func allOf(conditions ...string) string {
	conditions = slices.DeleteFunc(conditions, func(c string) bool { return strings.TrimSpace(c) == "" })
	if len(conditions) == 0 {
		return ""
	}
	return "(" + strings.Join(conditions, "\n) AND (") + "\n)"
}

// whereSQL returns a WHERE clause of the conditions that are not empty.
func whereSQL(conditions ...string) string {
	conditions = slices.DeleteFunc(conditions, func(c string) bool { return c == "" })
	if len(conditions) == 0 {
		return ""
	}
	return " WHERE " + strings.Join(conditions, " AND ")
}
