package cache

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"

	"github.com/walrill/walrill/event"
)

var errKey = errors.New("the row's key does not fit the cache's")

// rowKeys is the default of Config.Keys.
func rowKeys[K comparable](e *event.Event) ([]K, error) {
	keys, err := jsonKeys[K](e)
	if e.Schema == nil && reflect.TypeFor[K]().Kind() == reflect.String && len(e.Key) > 0 {
		// A host's key may be text that only looks like JSON, so both readings go.
		return append(keys, textKey[K](e.Key)), nil
	}
	return keys, err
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
	if len(columns) == 0 || reflect.TypeFor[K]().Kind() != reflect.Struct {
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
	kind := reflect.TypeFor[K]().Kind()
	if kind == reflect.Interface || kind == reflect.Pointer || !json.Valid(value) {
		return key, errKey
	}
	if kind == reflect.String && !bytes.HasPrefix(value, []byte(`"`)) {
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
