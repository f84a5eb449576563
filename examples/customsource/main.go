// Customsource captures a text file that grows. Each line becomes an insert,
// committed together with the offset after it, so that a restart neither loses
// a line nor repeats one.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/sources"
)

// A lineSource is the path of the file.
type lineSource string

func (path lineSource) Run(ctx context.Context, to sources.Log) error {
	var offset int64
	if saved, ok := to.State()["offset"]; ok {
		var err error
		if offset, err = strconv.ParseInt(string(saved), 10, 64); err != nil {
			return sources.Permanent(err)
		}
	}
	for {
		// Marking before reading is what lets WaitSource return.
		mark := to.Mark()
		var err error
		if offset, err = path.read(ctx, to, offset); err != nil {
			return err // the engine calls Run again, after a pause
		}
		to.Reached(mark)
		select {
		case <-time.After(time.Second):
		case <-to.Waiting():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// read commits the whole lines from offset on, and returns the offset after them.
func (path lineSource) read(ctx context.Context, to sources.Log, offset int64) (int64, error) {
	f, err := os.Open(string(path))
	if err != nil {
		return 0, err
	}
	defer f.Close()
	if _, err := f.Seek(offset, io.SeekStart); err != nil {
		return 0, err
	}
	for lines := bufio.NewReader(f); ; {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return offset, nil
		} else if err != nil {
			return 0, err
		}
		row, err := json.Marshal(map[string]any{"offset": offset, "text": strings.TrimSuffix(line, "\n")})
		if err != nil {
			return 0, err
		}
		change := walrill.Change{Op: walrill.Insert, Table: "lines", Key: fmt.Appendf(nil, `{"offset":%d}`, offset), After: row}
		offset += int64(len(line))
		state := sources.State{"offset": strconv.AppendInt(nil, offset, 10)}
		if _, err := to.Commit(ctx, sources.Batch{Changes: []walrill.Change{change}, Put: state}); err != nil {
			return 0, err
		}
	}
}

func main() {
	dir, err := os.MkdirTemp("", "customsource")
	if err != nil {
		log.Fatal(err)
	}
	ctx, path, data := context.Background(), filepath.Join(dir, "access.log"), filepath.Join(dir, "data")
	err = errors.Join(
		os.WriteFile(path, []byte("GET /\nGET /tea\nPOST /or"), 0o600),
		capture(ctx, data, lineSource(path)),
		os.WriteFile(path, []byte("GET /\nGET /tea\nPOST /orders\n"), 0o600),
		capture(ctx, data, lineSource(path)),
		os.RemoveAll(dir),
	)
	if err != nil {
		log.Fatal(err)
	}
}

// capture prints what is new in the source, and stops.
func capture(ctx context.Context, dir string, source walrill.Source) error {
	fmt.Println("started")
	eng, err := walrill.Open(dir, walrill.Options{})
	if err != nil {
		return err
	}
	printer := walrill.ConsumerFunc(func(_ context.Context, events []walrill.Event) error {
		for _, e := range events {
			fmt.Printf("%v %s %s\n", e.Op, e.Table, e.After)
		}
		return nil
	})
	return eng.Run(ctx, walrill.Capturing("access", source), walrill.Consuming("printer", printer), walrill.Main(func(ctx context.Context) error {
		_, err := eng.WaitSource(ctx, "access")
		return err
	}))
}
