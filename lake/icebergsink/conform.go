package icebergsink

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/jsonx"
	"github.com/walrill/walrill/internal/codec/rowkey"
	"github.com/walrill/walrill/internal/sinkkit/sqlsink"
)

// conform returns a host's change, or a document's, as a source of the table's columns
// would send it. It refuses now what could not be converted later.
func (l *layout) conform(e *event.Event) (*event.Change, error) {
	c := e.Change
	if c.Schema == nil && len(c.Key) > 0 {
		c.Key = append(appendMember(nil, sqlsink.RawKeyColumn, jsonx.AppendString(nil, sqlsink.RawKeyText(c.Key))), '}')
	}
	if err := l.checkImages(&c, e.Source == ""); err != nil {
		return nil, err
	}
	key := l.keyColumns()
	if len(c.Key) == 0 {
		c.Key = image{}.filled(key, image{json: c.After}).filled(key, image{json: c.Before}).json
	}
	for _, name := range key {
		if value := rowkey.Field(c.Key, []byte(name)); value == nil || jsonx.IsNull(value) {
			return nil, fmt.Errorf("key column %q is missing or null", name)
		}
	}
	if !l.Document {
		// The Key is what names the row, whatever After says.
		columns := make([]string, len(l.Columns))
		for i, col := range l.Columns {
			columns[i] = col.Name
		}
		if len(key) > 0 && len(c.After) > 0 {
			c.After = image{}.filled(key, image{json: c.Key}).filled(columns, image{json: c.After}).json
		}
		return &c, nil
	}
	wrap := func(document []byte, keys ...[]byte) []byte {
		if len(document) == 0 {
			return nil
		}
		row := image{json: append(appendMember(nil, sqlsink.DocumentColumn, document), '}')}
		for _, from := range keys {
			row = row.filled(key, image{json: from})
		}
		return row.json
	}
	if c.After, c.Verbatim = wrap(c.After, c.Key), nil; c.Schema == nil {
		c.Before = wrap(c.Before, c.Key)
	} else {
		c.Before = wrap(c.Before, c.Before, c.Key)
	}
	return &c, nil
}

func (l *layout) checkImages(c *event.Change, unparsed bool) error {
	if !c.Op.Valid() || c.Op != event.Delete && len(c.After) == 0 {
		return errors.New("the change has no row in After")
	}
	if l.Document && (len(c.Unchanged) > 0 || c.Schema != nil && c.Schema.Sparse) {
		return errors.New("the change holds only part of a document; keep the table from this consumer")
	}
	for _, object := range [][]byte{c.Key, c.Before, c.After} {
		if len(object) == 0 || !unparsed {
			continue
		}
		if !json.Valid(object) || bytes.TrimSpace(object)[0] != '{' {
			return errors.New("a row is no JSON object, and only those can become a table's rows; keep the table from this consumer")
		}
		err := jsonx.Fields(object, func(name, _ []byte) error {
			if !l.Document && c.Schema.Column(string(name)) == nil {
				return fmt.Errorf("the row has a field %q that its schema lacks", name)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
