package message

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/jsonx"
	"github.com/walrill/walrill/internal/topic"
)

const version = 1

// An encoder writes the walrill format.
type encoder struct {
	prefix string
	tables map[string]*table
	out    [1]Message
}

// A table holds the text of its last schema and transaction, which never change.
type table struct {
	topic      string
	schema     *event.Schema
	schemaJSON []byte
	tx         *event.Tx
	txJSON     []byte
}

func (*encoder) EncodeNotice(n event.Notice) ([]Message, error) { return nil, consumer.IgnoreNotice(n) }
func (*encoder) InTransaction() bool                            { return false }
func (*encoder) Reset()                                         {}

func (enc *encoder) Encode(e *event.Event) (_ []Message, err error) {
	t := enc.tables[e.Table]
	if t == nil {
		t = &table{topic: topic.Kafka(enc.prefix, e.Table)}
		enc.tables[e.Table] = t
	}
	dst := enc.out[0].Value[:0]
	if cap(dst) > 1<<20 {
		dst = nil
	}
	m := Message{Topic: t.topic}
	m.Value, err = t.appendEvent(dst, e)
	enc.out[0] = m
	return enc.out[:], err
}

// openLine appends e in the json format, without the closing brace.
func openLine(dst []byte, e *event.Event) []byte {
	dst, _ = consumer.JSON{}.AppendEvent(dst, e) // it never fails
	return dst[:len(dst)-len("}\n")]
}

// openExactLine is openLine for a host's bytes, from which no space may go.
func openExactLine(dst []byte, e *event.Event) []byte {
	rest := *e
	rest.Key, rest.Before, rest.After = nil, nil, nil
	dst = openLine(dst, &rest)
	for _, image := range [...]struct {
		label string
		bytes []byte
	}{{`,"key`, e.Key}, {`,"before`, e.Before}, {`,"after`, e.After}} {
		if len(image.bytes) == 0 {
			continue
		}
		dst = append(dst, image.label...)
		if nested, _ := jsonx.AppendCompact(append(dst, `":`...), image.bytes); len(nested) == len(dst)+len(`":`)+len(image.bytes) {
			dst = nested
		} else {
			dst = jsonx.AppendBytes(append(dst, `_base64":`...), image.bytes)
		}
	}
	return dst
}

func (t *table) appendEvent(dst []byte, e *event.Event) ([]byte, error) {
	if e.Schema == nil {
		dst = openExactLine(dst, e)
	} else {
		dst = openLine(dst, e)
	}
	dst = strconv.AppendInt(append(dst, `,"walrill":`...), version, 10)
	dst = jsonx.AppendString(append(dst, `,"cursor":`...), string(e.History))
	dst = append(strconv.AppendUint(append(dst[:len(dst)-1], '.'), uint64(e.Position), 10), '"')
	dst = appendNumber(dst, `,"snapshot":`, uint64(e.Snapshot))
	if t.tx != e.Tx {
		t.tx, t.txJSON = e.Tx, appendTx(t.txJSON[:0], e.Tx)
	}
	dst = append(dst, t.txJSON...)
	if p := e.Place; p != (event.Place{}) {
		dst = strconv.AppendUint(append(dst, `,"place":{"offset":`...), p.Offset, 10)
		if p.Name != "" {
			dst = jsonx.AppendString(append(dst, `,"name":`...), p.Name)
		}
		dst = append(appendNumber(dst, `,"row":`, uint64(p.Row)), '}')
	}
	if e.Schema == nil {
		return append(dst, '}'), nil
	}
	if t.schema != e.Schema {
		text, err := json.Marshal(fromSchema(e.Schema))
		if err != nil {
			return dst, err
		}
		t.schema, t.schemaJSON = e.Schema, text
	}
	return append(append(append(dst, `,"schema":`...), t.schemaJSON...), '}'), nil
}

func appendTx(dst []byte, tx *event.Tx) []byte {
	if tx == nil {
		return dst
	}
	dst = jsonx.AppendString(append(dst, `,"tx":{"id":`...), tx.ID)
	if !tx.Time.IsZero() {
		dst = append(tx.Time.UTC().AppendFormat(append(dst, `,"time":"`...), time.RFC3339Nano), '"')
	}
	return append(appendNumber(appendNumber(dst, `,"commit":`, tx.Commit), `,"server":`, uint64(tx.Server)), '}')
}

// appendNumber appends a field, unless it is zero.
func appendNumber(dst []byte, label string, n uint64) []byte {
	if n == 0 {
		return dst
	}
	return strconv.AppendUint(append(dst, label...), n, 10)
}
