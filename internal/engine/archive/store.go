package archive

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/wal"
)

const (
	// A request that must come to an end gets fewTries. One that need not counts
	// as an outage after failingTries.
	fewTries     = 6
	failingTries = 3
	// slowestRate is the least bytes a second that a request is given time for.
	slowestRate = 128 << 10
	// likelyHead is what is read of an object whose blocks are not wanted.
	likelyHead = 32 << 10
)

// A store makes the requests of one chain. Its copies share their counters.
type store struct {
	Config
	codec
	*traffic
	prefix  string
	patient bool // it tries until its context ends
}

type traffic struct {
	uploads, uploaded, failures atomic.Uint64

	failing atomic.Int64 // patient requests that have had failingTries
	failure atomic.Pointer[error]
}

func newStore(c Config) store {
	c = c.withDefaults()
	return store{Config: c, codec: newCodec(c.Limits.PieceBytes), traffic: new(traffic)}
}

func (s store) patiently() store {
	s.patient = true
	return s
}

// outage returns why requests are failing, or nil.
func (t *traffic) outage() error {
	if t.failing.Load() == 0 {
		return nil
	}
	return *t.failure.Load()
}

// do tries a request that moves about size bytes, until the store has answered it.
func (s *store) do(ctx context.Context, size int64, request func(context.Context) error) error {
	timeout := min(max(s.Lease/3, 2*time.Second), 10*time.Second) + time.Duration(size/slowestRate)*time.Second
	longestPause := min(s.Lease/10, 2*time.Second)
	pauses := retry.NewBackoff(min(retry.First, longestPause), longestPause)
	for try, longest := 1, 4*timeout; ; try++ {
		attempt, cancel := context.WithTimeout(ctx, timeout)
		err := request(attempt)
		if attempt.Err() != nil {
			timeout = min(2*timeout, longest)
		}
		cancel()
		switch {
		case err == nil, errors.Is(err, bucket.ErrExists), errors.Is(err, bucket.ErrNotFound):
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !s.patient && errors.Is(err, bucket.ErrRefused):
			return fmt.Errorf("archive %s: %w", s.Bucket, err)
		}
		s.failures.Add(1)
		// Not wrapped: a timeout of ours must not pass for the end of the caller's context.
		err = fmt.Errorf("%w: %s: %s", wal.ErrUnavailable, s.Bucket, err.Error())
		if s.failure.Store(&err); !s.patient && try == fewTries {
			return err
		}
		if s.patient && try == failingTries {
			if s.failing.Add(1) == 1 {
				s.Logger.Warn("a request to the archive failed; retrying", "error", err)
			}
			defer s.recover(ctx)
		}
		if retry.Sleep(ctx, pauses.Next(nil)) != nil {
			return context.Cause(ctx)
		}
	}
}

func (s *store) recover(ctx context.Context) {
	if s.failing.Add(-1) == 0 && ctx.Err() == nil {
		s.Logger.Info("the archive works again")
	}
}

// probe refuses a store that does not honour conditional writes.
func (s *store) probe(ctx context.Context) error {
	const queueing = 15 * slowestRate // some stores have racers wait for seconds
	return s.do(ctx, queueing, func(ctx context.Context) error { return bucket.Probe(ctx, s.Bucket) })
}

// create returns bucket.ErrExists also if an earlier try has made the object.
func (s *store) create(ctx context.Context, name string, content []byte) error {
	size := int64(len(content))
	err := s.do(ctx, size, func(ctx context.Context) error {
		return s.Bucket.Create(ctx, s.prefix+name, io.NewSectionReader(bytes.NewReader(content), 0, size))
	})
	if err == nil || errors.Is(err, bucket.ErrExists) {
		s.uploads.Add(1)
		s.uploaded.Add(uint64(size))
	}
	return err
}

// put makes an object whose name nobody else uses.
func (s *store) put(ctx context.Context, name string, content []byte) error {
	if err := s.create(ctx, name, content); !errors.Is(err, bucket.ErrExists) {
		return err
	}
	return nil
}

func (s *store) delete(ctx context.Context, name string) error {
	return s.do(ctx, 0, func(ctx context.Context) error { return s.Bucket.Delete(ctx, s.prefix+name) })
}

// get reads up to length bytes from offset.
func (s *store) get(ctx context.Context, name string, offset, length int64) (content []byte, whole bucket.Object, err error) {
	err = s.do(ctx, length, func(ctx context.Context) error {
		body, o, err := s.Bucket.Get(ctx, s.prefix+name, offset, length)
		if err != nil {
			return err
		}
		defer body.Close()
		content, whole = make([]byte, max(0, min(length, o.Size-offset))), o
		_, err = io.ReadFull(body, content)
		return err
	})
	return content, whole, err
}

// list passes visit the objects of a folder whose names sort after after, until
// it returns false. It leaves out what this package did not name.
func (s *store) list(ctx context.Context, folder, after string, visit func(bucket.Object) bool) error {
	if after != "" {
		after = s.prefix + after
	}
	return s.do(ctx, 0, func(ctx context.Context) error {
		for o, err := range s.Bucket.List(ctx, s.prefix+folder, after) {
			if err != nil {
				return err
			}
			after, o.Name = o.Name, strings.TrimPrefix(o.Name, s.prefix)
			if _, ours := number(o.Name, 0); ours && !visit(o) {
				break
			}
		}
		return nil
	})
}

// first returns the first name that list has, or "".
func (s *store) first(ctx context.Context, folder, after string) (name string, err error) {
	err = s.list(ctx, folder, after, func(o bucket.Object) bool {
		name = o.Name
		return false
	})
	return name, err
}

// open reads an object's head, and of its blocks what lies in its first size bytes.
func (s *store) open(ctx context.Context, name string, size int64) (*object, error) {
	content, whole, err := s.get(ctx, name, 0, size)
	if err != nil {
		return nil, err
	}
	prefix, err := objectMagic.Body("the archive's object "+name, content[:min(prefixSize, len(content))])
	if err != nil {
		return nil, err
	}
	if len(prefix) < 8 || binary.LittleEndian.Uint64(prefix) > uint64(whole.Size-prefixSize) {
		return nil, damaged(name, "it ends early")
	}
	o := &object{name: name, created: whole.Created, start: prefixSize + int64(binary.LittleEndian.Uint64(prefix))}
	if o.start > int64(len(content)) {
		return s.open(ctx, name, o.start)
	}
	o.blocks = content[o.start:]
	o.head, err = unpack[head](s.codec, name, content[prefixSize:o.start])
	return o, err
}

// read returns a part of o's blocks.
func (s *store) read(ctx context.Context, o *object, b block) ([]byte, error) {
	if b.Offset < 0 || b.Size <= 0 {
		return nil, damaged(o.name, "it names a block that cannot be")
	}
	if b.Offset+b.Size <= int64(len(o.blocks)) {
		return o.blocks[b.Offset:][:b.Size], nil
	}
	content, _, err := s.get(ctx, o.name, o.start+b.Offset, b.Size)
	if err == nil && int64(len(content)) < b.Size {
		err = damaged(o.name, "it ends early")
	}
	return content, err
}

func (s *store) changes(ctx context.Context, o *object) ([]change, error) {
	if o.Changes.Size == 0 {
		return nil, nil
	}
	packed, err := s.read(ctx, o, o.Changes)
	if err != nil {
		return nil, err
	}
	return unpack[[]change](s.codec, o.name, packed)
}

// entry reads all of an entry, since its object goes once it is merged.
func (s *store) entry(ctx context.Context, seq uint64) (*object, error) {
	o, err := s.open(ctx, entryName(seq), int64(s.Limits.InlineBytes)+likelyHead)
	if err != nil {
		return nil, err
	}
	end := o.Changes.Offset + o.Changes.Size
	for _, p := range o.Pieces {
		if p.Object == "" {
			end = max(end, p.Offset+p.Size)
		}
	}
	if end > int64(len(o.blocks)) {
		if o.blocks, err = s.read(ctx, o, block{0, end}); err != nil {
			return nil, err
		}
	}
	o.changes, err = s.changes(ctx, o)
	return o, err
}

// commit makes an entry, and reports false if another writer has its number.
func (s *store) commit(ctx context.Context, o *object) (won bool, err error) {
	o.name = entryName(o.Seq)
	content := s.encode(o)
	for {
		if err := s.create(ctx, o.name, content); !errors.Is(err, bucket.ErrExists) {
			return err == nil, err
		}
		// A write can lose to itself.
		there, err := s.open(ctx, o.name, likelyHead)
		if !errors.Is(err, bucket.ErrNotFound) {
			return err == nil && there.Writer == o.Writer, err
		}
	}
}
