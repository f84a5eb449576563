package consumertest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"

	"github.com/walrill/walrill/event"
)

// ParseJSON reads lines of the json format. A line that is torn, or that lacks
// its newline, is an error.
func ParseJSON(lines []byte) ([]event.Event, error) {
	var events []event.Event
	for line := range bytes.Lines(lines) {
		var l struct {
			Position           event.Position
			Op, Source, Table  string
			Time               time.Time
			Key, Before, After json.RawMessage
			KeyBytes           []byte `json:"key_base64"`
			BeforeBytes        []byte `json:"before_base64"`
			AfterBytes         []byte `json:"after_base64"`
			Unchanged          []string
		}
		if err := json.Unmarshal(line, &l); err != nil {
			return nil, fmt.Errorf("line %d, %.200q: %w", len(events)+1, line, err)
		}
		op := event.Insert
		for op.Valid() && op.String() != l.Op {
			op++
		}
		if !op.Valid() || line[len(line)-1] != '\n' {
			return nil, fmt.Errorf("line %d, %.200q, is no whole event", len(events)+1, line)
		}
		events = append(events, event.Event{Position: l.Position, Source: l.Source, Time: l.Time, Change: event.Change{
			Op: op, Table: l.Table, Unchanged: l.Unchanged,
			Key: append(l.KeyBytes, l.Key...), Before: append(l.BeforeBytes, l.Before...), After: append(l.AfterBytes, l.After...),
		}})
	}
	return events, nil
}
