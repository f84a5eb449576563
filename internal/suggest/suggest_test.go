package suggest

import "testing"

func TestNearest(t *testing.T) {
	candidates := []string{"dir", "max_disk_bytes", "tables", "only_tables", "rows"}
	for word, want := range map[string]string{"dri": "dir", "TABLE": "tables", "max_disk": "max_disk_bytes", "row": "rows"} {
		if got := Nearest(word, candidates); got != want {
			t.Errorf("%s: got %s, want %s", word, got, want)
		}
	}
}
