package debezium

import (
	"cmp"
	"encoding/json"
	"fmt"
)

// Config holds the settings that shape Debezium's output. The zero value has
// Debezium's defaults.
type Config struct {
	// Prefix starts every topic's name and is the source's name in each value,
	// as topic.prefix. It is the event's source by default.
	Prefix string
	// Wrapper says whether keys and values carry their schema, as the JSON
	// converter's schemas.enable. By default they do in Kafka, and not elsewhere.
	Wrapper Wrapper
	// Decimals is decimal.handling.mode; Precise by default.
	Decimals DecimalMode
	// PreciseUnsigned makes a decimal of an unsigned 64-bit integer. Otherwise
	// those of 2^63 and up come out negative, as they do from Debezium.
	PreciseUnsigned bool
	// Placeholder stands for a value that the database did not send. It is
	// __debezium_unavailable_value by default.
	Placeholder string
	// Defaults gives the "default" in the schema of a column, by TABLE.COLUMN,
	// as JSON. Debezium writes one for a serial column, "0". It is part of a
	// wrapped key's bytes, and so decides the key's partition.
	Defaults map[string]string

	NoTombstones bool // leave out the null value that follows a delete
	Truncates    bool // send truncates, which Debezium skips by default
	Transactions bool // send BEGIN and END, and number each transaction's rows
	Heartbeats   bool // pass on the source's heartbeats
}

// Wrapper is the choice between {"schema":…,"payload":…} and the payload alone.
type Wrapper string

// The wrappers.
const (
	WithSchema  Wrapper = "schema"
	PayloadOnly Wrapper = "none"
)

// DecimalMode is how decimals are written.
type DecimalMode string

// The decimal modes.
const (
	Precise DecimalMode = "precise" // the unscaled number's bytes, in base64
	Double  DecimalMode = "double"  // a float, which may lose digits
	String  DecimalMode = "string"  // every digit, in quotes
)

// Validate reports a mistake in c.
func (c Config) Validate() error {
	if w := cmp.Or(c.Wrapper, WithSchema); w != WithSchema && w != PayloadOnly {
		return fmt.Errorf("debezium: the wrapper %q is neither %s nor %s", w, WithSchema, PayloadOnly)
	}
	if d := cmp.Or(c.Decimals, Precise); d != Precise && d != Double && d != String {
		return fmt.Errorf("debezium: the decimal mode %q is not %s, %s or %s", d, Precise, Double, String)
	}
	for column, value := range c.Defaults {
		if !json.Valid([]byte(value)) {
			return fmt.Errorf("debezium: the default of %s, %q, is not JSON; copy it from one of Debezium's messages", column, value)
		}
	}
	return nil
}
