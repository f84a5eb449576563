package cache

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"

	"github.com/walrill/walrill/event"
)

var errKey = errors.New("the row's key does not fit the cache's")

// rowKeys is the default of Config.Keys.
func rowKeys[K comparable](e *event.Event) ([]K, error) {
	if hasBytesKey(e.Schema) {
		return nil, errKey // it would be read as its base64
	}
	keys, err := jsonKeys[K](e)
	if e.Schema == nil && reflect.TypeFor[K]().Kind() == reflect.String && len(e.Key) > 0 {
		// A host's key may be text that only looks like JSON, so both readings go.
		return append(keys, textKey[K](e.Key)), nil
	}
	return keys, err
}

func hasBytesKey(s *event.Schema) bool {
	return s != nil && slices.ContainsFunc(s.Key, func(name string) bool {
		c := s.Column(name)
		return c != nil && c.Type == event.Bytes
	})
}

// comparesByValue reports whether a decoded t equals every t that means the
// same. A pointer does not, nor does what holds one, such as a time.Time.
func comparesByValue(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Interface, reflect.Pointer:
		return false
	case reflect.Array:
		return comparesByValue(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if !comparesByValue(t.Field(i).Type) {
				return false
			}
		}
	}
	return true
}

// fieldCount counts the fields of a struct, and of those that it embeds.
func fieldCount(t reflect.Type) (n int) {
	for i := range t.NumField() {
		if f := t.Field(i); f.Anonymous && f.Type.Kind() == reflect.Struct {
			n += fieldCount(f.Type)
		} else {
			n++
		}
	}
	return n
}

func jsonKeys[K comparable](e *event.Event) ([]K, error) {
	var columns, before map[string]json.RawMessage
	if json.Unmarshal(e.Key, &columns) != nil {
		key, err := decode[K](e.Key)
		if err != nil {
			return nil, err
		}
		return []K{key}, nil
	}
	key, err := keyOf[K](columns)
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(e.Before, &before) != nil {
		return []K{key}, nil
	}
	for name := range columns {
		if old, ok := before[name]; ok {
			columns[name] = old
		}
	}
	old, err := keyOf[K](columns)
	if old == key {
		return []K{key}, err
	}
	return []K{key, old}, err
}

func keyOf[K comparable](columns map[string]json.RawMessage) (key K, err error) {
	if len(columns) == 1 {
		for _, value := range columns {
			if key, err = decode[K](value); err == nil {
				return key, nil
			}
		}
	}
	// A field that no column fills may have any value in the cache's keys.
	if t := reflect.TypeFor[K](); len(columns) == 0 || t.Kind() != reflect.Struct || fieldCount(t) != len(columns) {
		return key, errKey
	}
	object, err := json.Marshal(columns)
	if err != nil {
		return key, err
	}
	return decode[K](object)
}

// decode is strict: a key that is silently wrong would leave the right one stale.
func decode[K comparable](value []byte) (key K, err error) {
	t := reflect.TypeFor[K]()
	if !comparesByValue(t) || !json.Valid(value) {
		return key, errKey
	}
	if t.Kind() == reflect.String && !bytes.HasPrefix(value, []byte(`"`)) {
		return textKey[K](value), nil
	}
	d := json.NewDecoder(bytes.NewReader(value))
	d.DisallowUnknownFields()
	err = d.Decode(&key)
	return key, err
}

func textKey[K comparable](text []byte) (key K) {
	reflect.ValueOf(&key).Elem().SetString(string(text))
	return key
}
