package event

import (
	"fmt"
	"time"
)

// An Event is a Change at its place in the log. Its byte slices are valid
// until the call that delivered it returns; [Event.Clone] keeps them. Its
// strings, Schema and Tx stay valid for good.
type Event struct {
	Change
	Position Position
	Source   string    // the name given to Capture; empty for a host's append
	Time     time.Time // when it entered the log
	TxEnd    bool      // no transaction is open after this event
	History  History   // the log and the run that wrote it
}

// Clone returns a copy that outlives the call that delivered e.
func (e Event) Clone() Event {
	e.Change = e.Change.Clone()
	return e
}

// Cursor returns the text that a consumer stores to resume after e.
func (e Event) Cursor() Cursor { return e.History.At(e.Position) }

// NoticeKind says what a Notice reports.
type NoticeKind uint8

// The kinds of notice. Ignore those that you do not know: more may be added.
const (
	// Gap reports that a repair gave up the changes before the notice.
	Gap NoticeKind = iota + 1
	// Heartbeat reports that a source is alive, with or without changes.
	Heartbeat
	// Connected reports that a source has caught up with its database.
	Connected
	// Disconnected reports that a source no longer hears its database.
	Disconnected
	// Warning reports something that changes cannot say, such as a purge.
	Warning
)

// String returns the kind's name in lower case.
func (k NoticeKind) String() string {
	if k < Gap || k > Warning {
		return fmt.Sprintf("NoticeKind(%d)", uint8(k))
	}
	return [...]string{Gap: "gap", Heartbeat: "heartbeat", Connected: "connected", Disconnected: "disconnected", Warning: "warning"}[k]
}

// A Notice is an entry of the log that is no row change. It is delivered in
// order with the events around it.
type Notice struct {
	Kind     NoticeKind
	Text     string
	Position Position
	Source   string
	Time     time.Time
	History  History
}

// Cursor returns the text that a consumer stores to resume after n.
func (n Notice) Cursor() Cursor { return n.History.At(n.Position) }
