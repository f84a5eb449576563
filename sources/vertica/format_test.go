package vertica

import (
	"testing"

	"github.com/walrill/walrill/internal/formattest"
	"github.com/walrill/walrill/sources"
)

// The states in the fixture of format 1 mean what they did when they were saved.
func TestFormat1(t *testing.T) {
	orders := shape{ID: 4, Columns: "b7b22be522e6994fedafa0ec", Rules: "b2240551f3675d7a7b99e007"}
	for name, want := range map[string]position{
		"vertica-streaming": {
			Stage: following, Shape: orders, Epoch: 12, Rows: 6, Versions: 6061975869, Content: 7140867457,
		},
		"vertica-snapshot": {
			Stage: copying, Shape: orders, Epoch: 9, Rows: 6, Versions: 7459021248, Content: 7098117041,
			Next: bookmark{Ranges: []string{""}, Bucket: 3319, Rows: 4},
		},
		"vertica-incremental": {
			Stage: following, Shape: orders, Epoch: 9, Rows: 6, Versions: 7459021248, Content: 7098117041,
			Reread: reread{Active: true, Incremental: true, Where: "(id > 1)", Bucket: 3884, Rows: 4},
		},
	} {
		t.Run(name, func(t *testing.T) {
			state := formattest.Load(t, 1, name, func(log sources.Log) (sources.State, error) { return log.State(), nil })
			got, err := loadPositions(state)
			if err != nil {
				t.Fatal(err)
			}
			formattest.Equal(t, got, positions{"test_zknn6s3g7m.orders": want})
			formattest.Equal(t, string(state[startedKey]), "1")
		})
	}
}
