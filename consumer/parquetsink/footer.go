package parquetsink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
)

// footerKey is where a file's metadata has its footer.
const footerKey = "walrill"

// A footer describes the last change in a file. The zero footer is of no file.
type footer struct {
	Cursor event.Cursor `json:"cursor"`
	Logged time.Time    `json:"logged"`
}

func (d *draft) footer() footer { return footer{d.history.At(d.last.position), d.last.logged.UTC()} }

func (f footer) String() string {
	text, _ := json.Marshal(f) // the log's times are all in range
	return string(text)
}

func (f footer) position() event.Position {
	_, position, _ := f.Cursor.Split()
	return position
}

// admit refuses a draft whose positions cannot be held against f's. A directory
// that was restored from a copy gives out positions again, but at later times.
func (f footer) admit(d *draft) error {
	history, position, err := f.Cursor.Split()
	switch {
	case err != nil:
		return nil
	case history.Log() != d.history.Log():
		return errOtherLog(history.Log(), d.history.Log())
	case history.Run() != d.history.Run() && d.first.position <= position && d.first.logged.After(f.Logged):
		return consumer.Fatal(fmt.Errorf("%w: its files go up to position %d in a history that this directory does not have, as after a restore from a copy; write to a new folder", event.ErrBadCursor, position))
	}
	return nil
}

func errOtherLog(theirs, ours string) error {
	return consumer.Fatal(fmt.Errorf("%w: it holds the history of log %s, and this is log %s; use that log's data directory, or write to a new folder", event.ErrBadCursor, theirs, ours))
}

// lastFooter returns the footer of a partition's newest file.
func lastFooter(ctx context.Context, b bucket.Bucket, partition string) (f footer, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var newest bucket.Object
	for object, err := range b.List(ctx, partition, "") {
		if err != nil {
			return f, err
		}
		if _, ours := numberOf(object.Name, partition, fileSuffix); ours {
			newest = object
		}
	}
	if newest.Name == "" {
		return f, nil
	}
	r := &objectReader{ctx: ctx, bucket: b, name: newest.Name}
	file, err := parquet.OpenFile(r, newest.Size, parquet.SkipMagicBytes(true), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true), parquet.OptimisticRead(true), parquet.ReadBufferSize(32<<10))
	if r.failure != nil {
		return f, r.failure
	}
	if err == nil {
		text, _ := file.Lookup(footerKey)
		err = json.Unmarshal([]byte(text), &f)
	}
	if err != nil || f.position() == 0 {
		return f, consumer.Fatal(fmt.Errorf("%s is damaged, or Walrill did not write it; give it another name", newest.Name))
	}
	return f, nil
}

// An objectReader reads an object, and tells the store's failures from the file's.
type objectReader struct {
	ctx     context.Context
	bucket  bucket.Bucket
	name    string
	failure error
}

func (r *objectReader) ReadAt(b []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, io.ErrUnexpectedEOF
	}
	body, object, err := r.bucket.Get(r.ctx, r.name, offset, int64(len(b)))
	if err == nil {
		n, err = io.ReadFull(body, b)
		err = errors.Join(err, body.Close())
	}
	if err != nil && (object.Name == "" || offset+int64(len(b)) <= object.Size) {
		r.failure = err
	}
	return n, err
}
