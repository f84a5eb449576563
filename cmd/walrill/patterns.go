package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/walrill/walrill/internal/pattern"
	"github.com/walrill/walrill/sources"
)

// idlePatterns cautions of each table or column in a consumer's options that
// none of the sources' tables has. It would filter, hide or rename nothing.
func idlePatterns(options *pflag.FlagSet, tables []sources.Table) (findings []sources.Finding) {
	var names []string
	for _, t := range tables {
		names = append(names, t.Name)
	}
	options.VisitAll(func(f *pflag.Flag) {
		list, ok := f.Value.(listValue)
		if !ok {
			return
		}
		var idle []string
		switch f.Name {
		case "drop-columns", "mask-columns", "hash-columns":
			idle = *list.to
			for _, t := range tables {
				idle = pattern.Columns(idle).Unmatched(t.Name, t.Schema)
			}
		case "only-tables", "skip-tables":
			idle = sources.Tables(*list.to).Unmatched(names)
		case "rename-tables":
			for _, pair := range *list.to {
				from, _, _ := strings.Cut(pair, "=")
				idle = append(idle, sources.Tables{strings.TrimSpace(from)}.Unmatched(names)...)
			}
		}
		for _, pattern := range idle {
			findings = append(findings, sources.Finding{
				Severity: sources.Caution,
				Text:     fmt.Sprintf("%s: nothing that is captured matches %q", f.Name, pattern),
				Remedy:   "check its spelling",
			})
		}
	})
	return findings
}
