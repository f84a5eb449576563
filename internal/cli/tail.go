package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/internal/base/outlet"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/codec/lines"
	"github.com/walrill/walrill/sources"
)

func newTail(a *console.App) *cobra.Command {
	var (
		p       = pipeline.New(a)
		after   option.Place
		follow  bool
		schemas bool
		format  = "json"
		tables  sources.Tables
	)
	cmd := &cobra.Command{
		Use:     "tail",
		GroupID: groupInspect,
		Short:   "Print the log's events, keeping no cursor",
		Long: `Tail prints the log's events, one a line. It keeps no cursor, holds nothing back,
and works whether the host is alive or not. It leaves out the refills of consumers.`,
		Example: `  walrill tail --dir data | head
  walrill tail --dir data --after newest --follow
  walrill tail --dir data --after "10m ago" --tables public.orders
  walrill tail --archive s3://logs/shop --after "1h ago"`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			f, err := endpoint.LineFormat("-?format=" + format)
			if err != nil {
				return err
			}
			if _, isJSON := f.(consumer.JSON); schemas && !isJSON {
				return console.Usagef("--schema-changes goes with the json format")
			} else if schemas {
				f = consumer.JSON{SchemaChanges: true}
			}
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			log, timeline, err := openLog(ctx, p, lines.FollowsSchema(f))
			if err != nil {
				return err
			}
			position, err := after.Resolve(timeline)
			if err != nil {
				return err
			}
			read := log.Replay
			if follow {
				read = log.Tail
				go endpoint.WhenReaderLeaves(ctx, a.Stdout, cancel)
			}
			switch err := printEvents(outlet.Escaping(a.Stdout), read(ctx, position), f, tables); {
			case follow && errors.Is(err, context.Canceled):
				return nil
			case errors.Is(err, walrill.ErrTrimmed):
				return fmt.Errorf("%w\nFor all that is still kept, add --after oldest", err)
			case errors.Is(err, context.Canceled):
				return errors.New("interrupted")
			default:
				return err
			}
		},
	}
	p.Offer(cmd, "dir")
	p.OfferArchive(cmd)
	flags := cmd.Flags()
	flags.Var(&after, "after", "start after there: "+option.PlaceHelp+" (default the log's beginning)")
	flags.BoolVarP(&follow, "follow", "f", false, "wait for more events")
	flags.BoolVar(&schemas, "schema-changes", false, "also print the events about tables: ddl and loaded")
	flags.Var(option.TableList(&tables), "tables", "the tables to print: names or * patterns, with commas (default all)")
	flags.Var(option.Choice(&format, endpoint.FormatNames()...), "format", "the events' format")
	return cmd
}

// A readableLog is a data directory or an archive.
type readableLog interface {
	Replay(ctx context.Context, after walrill.Position) iter.Seq2[walrill.Event, error]
	Tail(ctx context.Context, after walrill.Position) iter.Seq2[walrill.Event, error]
}

func openLog(ctx context.Context, p *pipeline.Pipeline, schemaChanges bool) (readableLog, option.Timeline, error) {
	if _, err := p.Locate(); err != nil {
		return nil, nil, err
	}
	if !p.FromArchive {
		dir, err := walrill.OpenDir(p.Dir)
		if err == nil && schemaChanges {
			dir = dir.WithSchemaChanges()
		}
		return dir, dir, err
	}
	err := p.OpenArchive()
	archive := p.Options.Archive
	if schemaChanges {
		archive = archive.WithSchemaChanges()
	}
	return archive, pipeline.ArchiveTimeline{Context: ctx, Archive: archive}, err
}

func printEvents(w io.Writer, events iter.Seq2[walrill.Event, error], format consumer.Format, tables sources.Tables) error {
	out := newLazyWriter(w)
	var text []byte
	var err error
	for e, failure := range events {
		if err = failure; err == nil && tables.Match(e.Table) {
			if text, err = lines.AppendEvents(text[:0], format, []walrill.Event{e}); err == nil {
				err = out.write(text)
			}
		}
		if err != nil {
			break
		}
	}
	return errors.Join(err, out.flush())
}

// A lazyWriter gathers lines into large writes, yet holds none for long: an
// iterator does not say when it is about to wait.
type lazyWriter struct {
	mu     sync.Mutex
	buffer *bufio.Writer // its first error sticks
	timer  *time.Timer
	armed  bool
}

func newLazyWriter(w io.Writer) *lazyWriter {
	l := &lazyWriter{buffer: bufio.NewWriterSize(w, 64<<10)}
	l.timer = time.AfterFunc(time.Hour, func() { _ = l.flush() })
	return l
}

func (l *lazyWriter) write(lines []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.armed {
		l.armed = true
		l.timer.Reset(5 * time.Millisecond)
	}
	if len(lines) > l.buffer.Available() {
		_ = l.buffer.Flush() // so that no write ends inside a character
	}
	_, err := l.buffer.Write(lines)
	return err
}

func (l *lazyWriter) flush() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.armed = false
	l.timer.Stop()
	return l.buffer.Flush()
}
