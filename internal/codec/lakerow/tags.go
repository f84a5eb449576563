package lakerow

import (
	"reflect"
	"unsafe"

	"github.com/parquet-go/parquet-go"
)

// The last word of a parquet.Value has its kind, its levels and its column, which are
// the same for all of a field's values. Value.Level sets them byte by byte and then
// copies the whole, which stalls the processor for longer than it takes to parse the
// value. So a Codec calls it once for each field, and from then on copies that word.

const tagsAt = 16

// tagsKnown is false if the library lays a Value out otherwise. Level then does it all.
var tagsKnown = func() bool {
	var names []string
	value := reflect.TypeFor[parquet.Value]()
	for f := range value.Fields() {
		if f.Offset >= tagsAt {
			names = append(names, f.Name)
		}
	}
	return value.Size() == tagsAt+8 && reflect.DeepEqual(names, []string{"kind", "definitionLevel", "repetitionLevel", "columnIndex"})
}()

func tagsOf(v *parquet.Value) *uint64 { return (*uint64)(unsafe.Add(unsafe.Pointer(v), tagsAt)) }

// place gives v, which is not NULL, the levels of the nth field with a Column.
func (c *Codec) place(v *parquet.Value, n int) {
	if tags := c.tags[n]; tags != 0 {
		*tagsOf(v) = tags
		return
	}
	i := c.sourced[n]
	if *v = c.fields[i].At(i, *v); tagsKnown {
		c.tags[n] = *tagsOf(v)
	}
}
