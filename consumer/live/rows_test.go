package live

import (
	"maps"
	"math/rand/v2"
	"testing"
)

func TestPublishedRowsNeverChange(t *testing.T) {
	for name, hash := range map[string]func(int) uint64{
		"seeded":    nil,
		"colliding": func(key int) uint64 { return uint64(key%40) << 58 }, // also as deep as it goes
	} {
		d, model := newDraft[int, int](), map[int]int{}
		if hash != nil {
			d.hash = hash
		}
		type moment struct {
			rows Rows[int, int]
			want map[int]int
		}
		var moments []moment
		rng := rand.New(rand.NewPCG(1, 2))
		for step := range 20_000 {
			switch key, dice := rng.IntN(500), rng.IntN(5000); {
			case dice == 0:
				d.clear()
				clear(model)
			case dice < 100:
				moments = append(moments, moment{d.publish(), maps.Clone(model)})
			case dice < 2500:
				d.remove(key)
				delete(model, key)
			default:
				d.put(&leaf[int, int]{key: key, row: step})
				model[key] = step
			}
		}
		for i, m := range moments {
			if got := maps.Collect(m.rows.All()); !maps.Equal(got, m.want) || m.rows.Len() != len(m.want) {
				t.Fatalf("%s: moment %d has %d rows, and says %d; want %d", name, i, len(got), m.rows.Len(), len(m.want))
			}
			for key := range 500 {
				want, there := m.want[key]
				if l := m.rows.root.get(d.hash(key), key); there != (l != nil) || there && l.row != want {
					t.Fatalf("%s: moment %d has %v for %d, want %d", name, i, l, key, want)
				}
			}
		}
	}
}
