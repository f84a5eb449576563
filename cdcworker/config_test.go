package cdcworker

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/metastore"
)

func TestEitherPauseMayBeSetAlone(t *testing.T) {
	for set, want := range map[[2]time.Duration][2]time.Duration{
		{0, 0}:                {20 * time.Millisecond, 10 * time.Second},
		{time.Minute, 0}:      {time.Minute, time.Minute},
		{0, time.Millisecond}: {time.Millisecond, time.Millisecond},
	} {
		c := Config{RetryPause: set[0], MaxRetryPause: set[1]}.withDefaults()
		if got := [...]time.Duration{c.RetryPause, c.MaxRetryPause}; got != want {
			t.Errorf("%v became %v, want %v", set, got, want)
		}
	}
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	for field, spoil := range map[string]func(*Config){
		"Role":          func(c *Config) { c.Role = "" },
		"Store":         func(c *Config) { c.Store = metastore.Store{} },
		"consumer":      func(c *Config) { c.Consumer = consumer.Func(nil) },
		"FlushInterval": func(c *Config) { c.FlushInterval = -1 },
		"RetryPause":    func(c *Config) { c.RetryPause, c.MaxRetryPause = 2, 1 },
		"MaxRetryPause": func(c *Config) { c.MaxRetryPause = -1 },
		"MaxAttempts":   func(c *Config) { c.MaxAttempts = -1 },
		"OnOverflow":    func(c *Config) { c.OnOverflow = "drop" },
	} {
		config := Config{
			Role: RoleHost, Name: "c", Store: metastore.At("data"),
			Consumer: consumer.Func(func(context.Context, []event.Event) error { return nil }),
		}
		spoil(&config)
		if _, err := New(config); !errors.Is(err, ErrInvalidOption) || !strings.Contains(err.Error(), field) {
			t.Errorf("a bad %s gives %v", field, err)
		}
	}
}
