package live

import (
	"reflect"
	"slices"
	"time"
)

var timeType = reflect.TypeFor[time.Time]()

// byValue reports whether equal values of a type are equal to ==.
func byValue(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Interface:
		return false
	case reflect.Array:
		return byValue(t.Elem())
	case reflect.Struct:
		if t == timeType || t.PkgPath() == "net/netip" {
			return true
		}
		for f := range t.Fields() {
			if !byValue(f.Type) {
				return false
			}
		}
	}
	return true
}

// normalizer returns what makes equal keys equal to ==, which also compares the zones of times.
func normalizer[K comparable]() func(K) K {
	var times [][]int
	if key := reflect.TypeFor[K](); key.Kind() == reflect.Struct {
		times = timesIn(key, nil)
	}
	if times == nil {
		return func(key K) K { return key }
	}
	return func(key K) K {
		for _, index := range times {
			t, _ := reflect.TypeAssert[*time.Time](reflect.ValueOf(&key).Elem().FieldByIndex(index).Addr())
			*t = t.UTC()
		}
		return key
	}
}

// timesIn returns the index of each time in a struct that lies at index.
func timesIn(t reflect.Type, index []int) (times [][]int) {
	if t == timeType {
		return [][]int{index}
	}
	for f := range t.Fields() {
		if f.Type.Kind() == reflect.Struct && (f.IsExported() || f.Anonymous && f.Type != timeType) {
			times = append(times, timesIn(f.Type, slices.Concat(index, f.Index))...)
		}
	}
	return times
}
