package postgres

import (
	"testing"

	"github.com/walrill/walrill/internal/formattest"
)

// The states in the fixture of format 1 mean what they did when they were saved.
func TestFormat1(t *testing.T) {
	const oid = 16741
	byID := keyOrder{{Name: "id", Type: "integer"}}
	for name, want := range map[string]struct {
		position    lsn
		last        commitMark
		publication uint32
		stamp       string
		copy        *copyPlan
		spans       map[int]span
		jobs        []*job
	}{
		"postgres-streaming": {
			position: 0x3303ccd0, last: commitMark{at: 0x3303cca0, time: 1798213124838812}, publication: 16777, stamp: "16778",
		},
		"postgres-snapshot": {
			position: 0x3303bb10, last: commitMark{at: 0x3303bb10}, publication: 16773, stamp: "16774",
			copy: &copyPlan{Where: []string{""}, Begun: true, Order: byID}, spans: map[int]span{0: {After: key{[]byte("4")}}},
		},
		"postgres-incremental": {
			position: 0x3303c328, last: commitMark{at: 0x3303c328}, publication: 16775, stamp: "16776",
			jobs: []*job{{Where: []string{"id > 1"}, Begun: true, Order: byID, After: key{[]byte("4")}}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := formattest.Load(t, 1, name, loadLedger)
			formattest.Equal(t, got.position, want.position)
			formattest.Equal(t, got.last, want.last)
			formattest.Equal(t, got.origin, origin{
				System: "7723261712103080178", Timeline: 1, Started: "2026-12-25T15:19:56.304098+00:00",
				Publication: want.publication, MadeSlot: true, Begun: want.copy != nil,
			})
			formattest.Equal(t, got.tables, map[uint32]*tracked{oid: {
				OID: oid, Name: "public.orders", Schema: "public", Key: []string{"id"},
				Shape: shape{Stamp: want.stamp, Files: map[uint32]uint32{oid: oid}, Columns: []shapeColumn{
					{Num: 1, Name: "id", Version: "1985"}, {Num: 2, Name: "item", Version: "1985"}, {Num: 3, Name: "total", Version: "1985"},
				}},
				Copied: true, Copy: want.copy, Jobs: want.jobs, spans: want.spans,
			}})
		})
	}
}
