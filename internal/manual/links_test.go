package manual

import (
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"
)

func TestLinksResolve(t *testing.T) {
	pages := readPages(t)
	anchors := map[string][]string{}
	for _, page := range pages {
		anchors[page.Path] = page.Anchors
	}
	for _, page := range pages {
		for _, link := range page.Links {
			if strings.Contains(link.Text, "://") {
				continue
			}
			file, anchor, hasAnchor := strings.Cut(link.Text, "#")
			target := page.Path
			if file != "" {
				target = path.Join(path.Dir(page.Path), file)
			}
			if _, err := fs.Stat(root, target); err != nil {
				t.Errorf("%s: %v", link.Where(), err)
			} else if hasAnchor && !slices.Contains(anchors[target], anchor) {
				t.Errorf("%s: %s has no #%s, only %v", link.Where(), target, anchor, anchors[target])
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	pages := readPages(t)
	readme := pages[slices.IndexFunc(pages, func(p Page) bool { return p.Path == "README.md" })]
	for _, page := range pages {
		listed := slices.ContainsFunc(readme.Links, func(l Inline) bool { return l.InTable && l.Text == page.Path })
		if !listed && path.Dir(page.Path) == "docs" {
			t.Errorf("README.md's table leaves out %s", page.Path)
		}
	}
}
