package consumer_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/consumertest"
	"github.com/walrill/walrill/event"
)

func TestJSONLines(t *testing.T) {
	at := time.Date(2026, 1, 2, 4, 4, 5, 678e6, time.FixedZone("", 3600))
	for want, e := range map[string]event.Event{
		`{"position":4096,"op":"update","source":"shop","table":"public.orders","time":"2026-01-02T03:04:05.678Z","key":{"id":7},"after":{"id":7,"total":12.50}}`: {
			Position: 4096, Source: "shop", Time: at,
			Change: event.Change{Op: event.Update, Table: "public.orders", Key: []byte(`{"id":7}`), After: []byte("{\n \"id\": 7, \"total\": 12.50}\n")},
		},
		`{"position":1,"op":"delete","table":"a\nb","time":"2026-01-02T03:04:05.678Z","key_base64":"aw==","before_base64":"Iv8i",` +
			`"unchanged":["x","y"],"verbatim":[{"image":"before","column":"j","text_base64":"bnVsbA=="}]}`: {
			Position: 1, Time: at,
			Change: event.Change{
				Op: event.Delete, Table: "a\nb", Key: []byte("k"), Before: []byte("\"\xff\""), Unchanged: []string{"x", "y"},
				Verbatim: []event.Verbatim{{Image: event.ImageBefore, Column: "j", Text: []byte("null")}},
			},
		},
	} {
		if got, _ := (consumer.JSON{}).AppendEvent(nil, &e); string(got) != want+"\n" {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestJSONIsOneValidLineForAnyBytes(t *testing.T) {
	anyBytes := rapid.OneOf(rapid.SliceOf(rapid.Byte()), rapid.SliceOf(rapid.SampledFrom([]byte("{}[]\",:1 \n\\"))))
	rapid.Check(t, func(t *rapid.T) {
		e := event.Event{Change: event.Change{Op: event.Insert, Table: string(anyBytes.Draw(t, "table")), After: anyBytes.Draw(t, "after")}}
		line, _ := consumer.JSON{}.AppendEvent(nil, &e)
		got, err := consumertest.ParseJSON(line)
		if err != nil || len(got) != 1 || !utf8.Valid(line) {
			t.Fatalf("%q: %v", line, err)
		}
		var compact bytes.Buffer
		if !utf8.Valid(e.After) || json.Compact(&compact, e.After) != nil {
			compact.Write(e.After)
		}
		if !bytes.Equal(got[0].After, compact.Bytes()) {
			t.Fatalf("%q reads back as %q", e.After, got[0].After)
		}
	})
}

func TestWriterContract(t *testing.T) {
	consumertest.Run(t, consumertest.Suite{Open: func(*testing.T) consumertest.Target {
		var out bytes.Buffer
		return consumertest.Target{
			New:    func() consumer.Consumer { return consumer.NewWriter(&out, nil) },
			Events: func() ([]event.Event, error) { return consumertest.ParseJSON(out.Bytes()) },
		}
	}})
}

func TestWriterStopsAtAClosedPipeAndAtAGap(t *testing.T) {
	r, pipe := io.Pipe()
	r.Close()
	w := consumer.NewWriter(pipe, nil)
	if err := w.OnEvents(t.Context(), []event.Event{{}}); !consumer.IsFatal(err) || !consumer.IsPermanent(err) || !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a closed pipe gave %v", err)
	}
	if err := w.OnNotice(t.Context(), event.Notice{Kind: event.Gap}); !errors.Is(err, consumer.ErrGap) {
		t.Errorf("a gap gave %v", err)
	}
}
