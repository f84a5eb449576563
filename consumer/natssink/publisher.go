package natssink

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/message"
	"github.com/walrill/walrill/internal/topic"
)

const (
	nameHeader   = "Walrill-Name"
	resumeHeader = "Walrill-Resume"
	keyHeader    = "Walrill-Key"
	noCursor     = "-"
	lostCursor   = "?"

	// What may await its acknowledgement. A server drops messages when about
	// 100 MB of them wait.
	windowMessages = 4096
	windowBytes    = 16 << 20
)

// A publisher is one connection and what it knows of the stream's end. After
// an error it is replaced, and the end is read again.
type publisher struct {
	*settings
	js jetstream.JetStream // nil until start
	// ctx ends, and cuts the connection, if a call's context ends during that
	// call, if the watchdog fires, or if the server reports an error.
	ctx      context.Context
	cancel   context.CancelCauseFunc
	watchdog *time.Timer

	sequence    uint64    // the stream's last, once all that is in flight is stored
	resumeAfter messageID // the last entry that delivery could resume after
	stored      messageID // the stream's last message, as start found it
	// expired says that an empty resumeAfter means unknown, not the beginning.
	expired bool
	// inStep says that a message has been stored. Until then they go one by
	// one, since a duplicate takes no sequence number.
	inStep bool

	flying      []flight
	flyingBytes int
}

type flight struct {
	ack  jetstream.PubAckFuture
	size int
}

func newPublisher(s *settings) *publisher {
	p := &publisher{settings: s}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	return p
}

func (p *publisher) close() {
	p.cancel(nats.ErrConnectionClosed)
	if p.js != nil {
		p.js.Conn().Close()
	}
}

// watched runs f until ctx ends or the server stalls.
func (p *publisher) watched(ctx context.Context, f func() error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	timeout := p.server.RequestTimeout
	p.watchdog = time.AfterFunc(timeout, func() { p.cancel(fmt.Errorf("no progress for %v", timeout)) })
	defer p.watchdog.Stop()
	defer context.AfterFunc(ctx, func() { p.cancel(ctx.Err()) })()
	if err := f(); err != nil {
		return cmp.Or(context.Cause(p.ctx), err)
	}
	return nil
}

func (p *publisher) connect() error {
	conn, err := p.server.Connect(p.ctx, nats.NoReconnect(),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { p.cancel(err) }),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			p.cancel(fmt.Errorf("disconnected: %w", cmp.Or(err, nats.ErrConnectionClosed)))
		}))
	if err != nil {
		return err
	}
	if p.js, err = jetstream.New(conn, jetstream.WithDefaultTimeout(p.server.RequestTimeout),
		jetstream.WithPublishAsyncMaxPending(2*windowMessages), jetstream.WithPublishAsyncErrHandler(p.refused)); err != nil {
		conn.Close()
	}
	return err
}

// send publishes one entry's messages. Delivery may resume after it if resumable.
func (p *publisher) send(messages []message.Message, h event.History, at event.Position, resumable bool) error {
	for part, m := range messages {
		id := messageID{h, at, part}
		if p.stored.covers(id) {
			continue
		}
		msg := &nats.Msg{Subject: p.subject(m.Topic), Data: m.Value, Header: nats.Header{
			jetstream.MsgIDHeader:           {id.String()},
			jetstream.ExpectedLastSeqHeader: {strconv.FormatUint(p.sequence, 10)},
			nameHeader:                      {p.Name},
		}}
		if !resumable || part < len(messages)-1 {
			msg.Header.Set(resumeHeader, p.resumePoint())
		}
		setBytes(msg.Header, keyHeader, m.Key)
		for _, h := range m.Headers {
			setBytes(msg.Header, h.Name, h.Value)
		}
		if err := p.publish(msg); err != nil {
			return err
		}
	}
	if resumable {
		p.resumeAfter = messageID{history: h, position: at}
	}
	return nil
}

func (p *publisher) resumePoint() string {
	if p.expired {
		return cmp.Or(string(p.resumeAfter.cursor()), lostCursor)
	}
	return cmp.Or(string(p.resumeAfter.cursor()), noCursor)
}

func (p *publisher) subject(name string) string {
	// Debezium's heartbeat topic ends with the prefix, and so lies outside the stream.
	if strings.HasPrefix(name, "__debezium-heartbeat.") {
		return p.messages.Prefix + ".__debezium-heartbeat"
	}
	return topic.Subject(name)
}

// setBytes sets a header, as NAME-Base64 if it would not survive as text.
func setBytes(h nats.Header, name string, value []byte) {
	switch text := string(value); {
	case text == "":
	case strings.TrimSpace(text) != text || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }):
		h.Set(name+"-Base64", base64.StdEncoding.EncodeToString(value))
	default:
		h.Set(name, text)
	}
}

func (p *publisher) publish(msg *nats.Msg) error {
	// The client has copied the bytes when this returns. It must not retry:
	// they will have been overwritten.
	ack, err := p.js.PublishMsgAsync(msg, jetstream.WithRetryAttempts(0))
	if err != nil {
		return err
	}
	p.sequence++
	p.flying = append(p.flying, flight{ack, len(msg.Data)})
	p.flyingBytes += len(msg.Data)
	switch {
	case !p.inStep:
		return p.await(0)
	case len(p.flying) >= windowMessages || p.flyingBytes >= windowBytes:
		return p.await(len(p.flying) / 2)
	}
	return nil
}

// await waits until no more than left messages are in flight. The server
// answers in order and a refusal ends p.ctx, so one answer stands for all
// before it.
func (p *publisher) await(left int) error {
	landed := p.flying[:len(p.flying)-left]
	if len(landed) == 0 {
		return nil
	}
	var ack *jetstream.PubAck
	select {
	case ack = <-landed[len(landed)-1].ack.Ok():
	case <-p.ctx.Done():
	}
	if p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	if p.inStep = !ack.Duplicate; ack.Duplicate {
		p.sequence--
	}
	for _, f := range landed {
		p.flyingBytes -= f.size
	}
	p.flying = append(p.flying[:0], p.flying[len(landed):]...)
	p.watchdog.Reset(p.server.RequestTimeout)
	return nil
}

func (p *publisher) refused(_ jetstream.JetStream, msg *nats.Msg, err error) {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence {
		err = fmt.Errorf("%w; if this lasts, something else publishes to the stream %s too", err, p.server.Stream)
	}
	p.cancel(fmt.Errorf("message %s to %s: %w", msg.Header.Get(jetstream.MsgIDHeader), msg.Subject, err))
}
