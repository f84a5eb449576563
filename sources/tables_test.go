package sources

import (
	"slices"
	"testing"
)

func TestTables(t *testing.T) {
	all := []string{"public.orders", "audit.orders", "public.order_lines", "a/b[1]?"}
	for list, want := range map[string][]string{
		" , ":              all,
		"orders":           all[:2],
		"public.orders ,x": all[:1],
		"public.*":         {all[0], all[2]},
		"*.order*s":        all[:3],
		"*s*s":             nil,
		"order":            nil,
		"a/b[1]?":          all[3:],
	} {
		tables := ParseTables(list)
		if got := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return !tables.Match(name) }); !slices.Equal(got, want) {
			t.Errorf("%q selects %q, want %q", list, got, want)
		}
	}
	if got := ParseTables("orders,ordres").Unmatched(all); !slices.Equal(got, Tables{"ordres"}) {
		t.Errorf("unmatched: %q", got)
	}
}
