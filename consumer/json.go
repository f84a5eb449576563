package consumer

import (
	"strconv"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/jsonx"
)

// JSON is the json format: one line of valid JSON for every event, whatever
// its bytes.
//
//	{"position":4096,"op":"update","source":"shop","table":"public.orders","time":"2026-01-02T03:04:05.678Z","key":{"id":7},"after":{"id":7,"total":12.50}}
//
// What an event lacks is left out. Bytes that are not JSON go under
// key_base64, before_base64 and after_base64.
type JSON struct{}

// AppendEvent appends e's line. It never fails.
func (JSON) AppendEvent(dst []byte, e *event.Event) ([]byte, error) {
	dst = strconv.AppendUint(append(dst, `{"position":`...), uint64(e.Position), 10)
	dst = append(append(append(dst, `,"op":"`...), e.Op.String()...), '"')
	if e.Source != "" {
		dst = jsonx.AppendString(append(dst, `,"source":`...), e.Source)
	}
	dst = jsonx.AppendString(append(dst, `,"table":`...), e.Table)
	dst = append(e.Time.UTC().AppendFormat(append(dst, `,"time":"`...), time.RFC3339Nano), '"')
	dst = appendImage(dst, `,"key":`, e.Key)
	dst = appendImage(dst, `,"before":`, e.Before)
	dst = appendImage(dst, `,"after":`, e.After)
	dst = appendUnchanged(dst, e.Unchanged)
	dst = appendVerbatim(dst, e.Verbatim)
	return append(dst, '}', '\n'), nil
}

func appendImage(dst []byte, label string, image []byte) []byte {
	if len(image) == 0 {
		return dst
	}
	dst, ok := jsonx.AppendCompact(append(dst, label...), image)
	if !ok {
		dst = jsonx.AppendBytes(append(dst[:len(dst)-len(`":`)], `_base64":`...), image)
	}
	return dst
}

func appendUnchanged(dst []byte, columns []string) []byte {
	if len(columns) == 0 {
		return dst
	}
	dst = append(dst, `,"unchanged":[`...)
	for _, name := range columns {
		dst = append(jsonx.AppendString(dst, name), ',')
	}
	return append(dst[:len(dst)-1], ']')
}

func appendVerbatim(dst []byte, values []event.Verbatim) []byte {
	if len(values) == 0 {
		return dst
	}
	dst = append(dst, `,"verbatim":[`...)
	for _, v := range values {
		image := "after"
		switch v.Image {
		case event.ImageBefore:
			image = "before"
		case event.ImageKey:
			image = "key"
		}
		dst = append(append(dst, `{"image":"`...), image...)
		dst = jsonx.AppendString(append(dst, `","column":`...), v.Column)
		dst = append(jsonx.AppendBytes(append(dst, `,"text_base64":`...), v.Text), '}', ',')
	}
	return append(dst[:len(dst)-1], ']')
}
