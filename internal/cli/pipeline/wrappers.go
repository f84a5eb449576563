package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/pflag"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/deadletter"
	"github.com/walrill/walrill/consumer/wrap"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/suggest"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
)

// A ConsumerWrapper defines its options on flags, which also makes them keys of
// a consumer in the config file. The function that it returns runs once they
// are set, and returns the consumer itself if none was.
type ConsumerWrapper func(flags *pflag.FlagSet) WrapFunc

type WrapFunc func(consumer.Consumer, endpoint.Target) (consumer.Consumer, error)

// An event meets these from the last to the first. So every option names
// tables as the source does, and a dead letter holds nothing that was masked.
var consumerWrappers = []ConsumerWrapper{deadLetters, RenameTables, TechnicalFields, HideColumns, FilterEvents}

func FilterEvents(flags *pflag.FlagSet) WrapFunc {
	from := option.List(flags, "only-sources", "deliver only these sources' events; - stands for the host's")
	tables := option.List(flags, "only-tables", "deliver only these tables' events")
	except := option.List(flags, "skip-tables", "deliver none of these tables' events")
	ops := option.List(flags, "only-ops", "deliver only these of insert, update, delete, read and truncate")
	option.Filters.Put(flags, "only-sources", "only-tables", "skip-tables", "only-ops")
	return func(c consumer.Consumer, _ endpoint.Target) (consumer.Consumer, error) {
		if len(*from)+len(*tables)+len(*except)+len(*ops) == 0 {
			return c, nil
		}
		s := wrap.Selection{OnlyTables: *tables, SkipTables: *except}
		for _, name := range *from {
			s.OnlySources = append(s.OnlySources, strings.TrimPrefix(name, "-"))
		}
		var known []string
		for op := event.Insert; op.Valid(); op++ {
			known = append(known, op.String())
		}
		for _, name := range *ops {
			i := slices.Index(known, strings.ToLower(name))
			if i < 0 {
				return nil, fmt.Errorf("only-ops: there is no operation %q; %s", name, suggest.Hint(name, known))
			}
			s.OnlyOps = append(s.OnlyOps, event.Insert+event.Op(i))
		}
		return wrap.Select(c, s), nil
	}
}

func HideColumns(flags *pflag.FlagSet) WrapFunc {
	drop := option.List(flags, "drop-columns", "columns to leave out, as TABLE.COLUMN")
	mask := option.List(flags, "mask-columns", "columns whose values become ***")
	hash := option.List(flags, "hash-columns", "columns whose values become their HMAC-SHA256")
	keyFile := flags.String("hash-key-file", "", "the `file` with the secret key for --hash-columns")
	option.Changes.Put(flags, "drop-columns", "mask-columns", "hash-columns", "hash-key-file")
	// Once, so that only a config reload brings another key.
	readKey := sync.OnceValues(func() ([]byte, error) { return os.ReadFile(*keyFile) })
	return func(c consumer.Consumer, _ endpoint.Target) (consumer.Consumer, error) {
		if (len(*hash) > 0) != (*keyFile != "") {
			return nil, errors.New("hash-columns and hash-key-file go together; make a key with: openssl rand -hex 32")
		}
		if len(*mask) > 0 {
			c = wrap.MaskColumns(c, *mask...)
		}
		if len(*hash) > 0 {
			key, err := readKey()
			if err != nil {
				return nil, fmt.Errorf("hash-key-file: %w", err)
			}
			if c, err = wrap.HashColumns(c, []byte(strings.TrimSpace(string(key))), *hash...); err != nil {
				return nil, err
			}
		}
		if len(*drop) > 0 {
			c = wrap.DropColumns(c, *drop...)
		}
		return c, nil
	}
}

func TechnicalFields(flags *pflag.FlagSet) WrapFunc {
	added := option.List(flags, "add-fields", "columns to add, of op, tx_id, time, source and position; FIELD=COLUMN names one (default _FIELD)")
	option.Changes.Put(flags, "add-fields")
	return func(c consumer.Consumer, _ endpoint.Target) (consumer.Consumer, error) {
		if len(*added) == 0 {
			return c, nil
		}
		var f wrap.Fields
		known := map[string]*string{"op": &f.Op, "tx_id": &f.TxID, "time": &f.Time, "source": &f.Source, "position": &f.Position}
		for _, item := range *added {
			field, column, _ := strings.Cut(item, "=")
			to := known[field]
			if to == nil {
				return nil, fmt.Errorf("add-fields: there is no field %q; %s", field, suggest.Hint(field, slices.Sorted(maps.Keys(known))))
			}
			if *to = column; column == "" {
				*to = "_" + field
			}
		}
		return wrap.AddFields(c, f)
	}
}

func RenameTables(flags *pflag.FlagSet) WrapFunc {
	pairs := option.List(flags, "rename-tables", "other names for tables, as OLD=NEW or public.*=archive.*")
	option.Changes.Put(flags, "rename-tables")
	return func(c consumer.Consumer, _ endpoint.Target) (consumer.Consumer, error) {
		if len(*pairs) == 0 {
			return c, nil
		}
		names := map[string]string{}
		for _, pair := range *pairs {
			from, to, _ := strings.Cut(pair, "=")
			from = strings.TrimSpace(from)
			if _, twice := names[from]; twice {
				return nil, fmt.Errorf("rename-tables: %q is renamed twice", from)
			}
			names[from] = strings.TrimSpace(to)
		}
		return wrap.RenameTables(c, names)
	}
}

func deadLetters(flags *pflag.FlagSet) WrapFunc {
	on := flags.Bool("dead-letters", false, "set aside an event that fails for good, and go on")
	var limit int
	flags.Var(option.Parsed("count", option.ParseCount, func(n int) { limit = n }), "max-dead-letters-in-a-row", "stop after this many dead letters in a row (default 100)")
	option.Failures.Put(flags, "dead-letters", "max-dead-letters-in-a-row")
	return func(c consumer.Consumer, t endpoint.Target) (consumer.Consumer, error) {
		switch {
		case !*on && limit > 0:
			return nil, errors.New("max-dead-letters-in-a-row needs dead-letters")
		case !*on:
			return c, nil
		case t.Dir == "":
			return nil, errors.New("dead letters are kept in the data directory, and there is none")
		}
		return deadletter.Wrap(c, deadletter.Config{Box: BoxOf(t.Dir, t.Name), MaxInARow: limit, Logger: t.Logger}), nil
	}
}

// A gapAccepter lets a consumer pass the gap that a repair left.
type gapAccepter struct {
	consumer.Consumer
	log *slog.Logger
}

func (g *gapAccepter) FollowsSchema() bool { return consumer.FollowsSchema(g.Consumer) }

func (g *gapAccepter) Flush(ctx context.Context) error { return consumer.Flush(ctx, g.Consumer) }

func (g *gapAccepter) Resume(ctx context.Context) (event.Cursor, error) {
	return consumer.Resume(ctx, g.Consumer)
}

func (g *gapAccepter) OnNotice(ctx context.Context, n event.Notice) error {
	if n.Kind != event.Gap {
		return consumer.Notify(ctx, g.Consumer, n)
	}
	// The consumer is not told: having refused the gap, it would drop its unflushed work.
	g.log.Warn("passing a gap in the log", "position", n.Position, "lost", n.Text)
	return nil
}

const BoxesDir = "dead-letters"

func BoxOf(dir, name string) deadletter.Box {
	return deadletter.Box(filepath.Join(dir, BoxesDir, name))
}

// HeldLetters counts the letters in each box, whichever process fills it. One
// of our own consumers counts from the start, so that its metric has a zero.
func (p *Pipeline) HeldLetters() map[string]int {
	held := map[string]int{}
	for _, c := range p.Consumers {
		if on, _ := c.Options.GetBool("dead-letters"); on {
			held[c.Name] = 0
		}
	}
	// Delivery and "dead-letters list" report what cannot be read.
	boxes, _ := os.ReadDir(filepath.Join(p.Dir, BoxesDir))
	for _, box := range boxes {
		held[box.Name()], _ = BoxOf(p.Dir, box.Name()).Len()
	}
	return held
}
