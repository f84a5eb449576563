package message

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/debezium"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/params"
	"github.com/walrill/walrill/internal/topic"
)

// The formats.
const (
	Debezium = "debezium"
	Walrill  = "walrill"
	JSON     = "json"
)

// DefaultPrefix starts the names of topics and subjects if the user gives none.
const DefaultPrefix = "walrill"

// A Message is one record for a broker, in any format.
type Message = debezium.Message

// An Encoder is as [debezium.Encoder].
type Encoder interface {
	Encode(*event.Event) ([]Message, error)
	EncodeNotice(event.Notice) ([]Message, error)
	InTransaction() bool
	Reset()
}

// Config says which messages a sink sends.
type Config struct {
	Format   string
	Prefix   string
	Debezium debezium.Config
}

// Read fills what c leaves unset from q, and then from the defaults.
func (c *Config) Read(q *params.Query, defaultFormat string) error {
	format, prefix := defaultFormat, DefaultPrefix
	params.Choice(q, "format", &format, Debezium, Walrill, JSON)
	q.String("prefix", &prefix)
	c.Format, c.Prefix = cmp.Or(c.Format, format), cmp.Or(c.Prefix, c.Debezium.Prefix, prefix)
	switch c.Format {
	case Debezium:
		c.Debezium.Prefix = c.Prefix
		if err := ReadDebezium(q, &c.Debezium); err != nil {
			return err
		}
	case Walrill, JSON:
	default:
		return fmt.Errorf("the format %q is not %s, %s or %s", c.Format, Debezium, Walrill, JSON)
	}
	return topic.CheckName("prefix", c.Prefix)
}

// ReadDebezium fills what c leaves unset from q, all but the prefix.
func ReadDebezium(q *params.Query, c *debezium.Config) error {
	var u debezium.Config
	params.Choice(q, "wrapper", &u.Wrapper, debezium.WithSchema, debezium.PayloadOnly)
	params.Choice(q, "decimals", &u.Decimals, debezium.Precise, debezium.Double, debezium.String)
	q.String("placeholder", &u.Placeholder)
	q.Map("default", &u.Defaults)
	c.Wrapper, c.Decimals, c.Placeholder = cmp.Or(c.Wrapper, u.Wrapper), cmp.Or(c.Decimals, u.Decimals), cmp.Or(c.Placeholder, u.Placeholder)
	if c.Defaults == nil {
		c.Defaults = u.Defaults
	}
	flag := func(name string, byDefault bool) bool {
		q.Bool(name, &byDefault)
		return byDefault
	}
	c.NoTombstones = !flag("tombstones", true) || c.NoTombstones
	c.PreciseUnsigned = flag("precise_unsigned", false) || c.PreciseUnsigned
	c.Truncates = flag("truncates", false) || c.Truncates
	c.Transactions = flag("transactions", false) || c.Transactions
	c.Heartbeats = flag("heartbeats", false) || c.Heartbeats
	return c.Validate()
}

// NewEncoder returns the encoder of a Config that has been read.
func (c Config) NewEncoder() Encoder {
	if c.Format == Debezium {
		return debezium.New(c.Debezium)
	}
	return &encoder{prefix: c.Prefix, plain: c.Format == JSON, tables: map[string]*table{}}
}

// Encode returns e's messages, or a permanent error that names e.
func Encode(enc Encoder, e *event.Event) ([]Message, error) {
	messages, err := enc.Encode(e)
	if err != nil {
		return nil, consumer.Permanent(fmt.Errorf("format the event at %d of table %q: %w", e.Position, e.Table, err))
	}
	return messages, nil
}

// ReadGroup reads the parameters of a URL that apply reads from, and returns
// any mistake in q.
func ReadGroup(q *params.Query, prefix *string, sessionTimeout *time.Duration) error {
	q.String("prefix", prefix)
	q.Duration("session_timeout", sessionTimeout)
	params.Choice(q, "format", new(string), Walrill) // so that the sink's URL will do
	if *sessionTimeout < time.Second {
		return errors.New("session_timeout must be at least 1s")
	}
	return errors.Join(q.Err(), topic.CheckName("prefix", *prefix))
}
