// Package store keeps the files of Iceberg tables in buckets, under the
// locations that the tables' metadata gives them.
package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/walrill/walrill/bucket"
)

// requestTimeout ends the wait for a store that has gone silent.
const requestTimeout = 10 * time.Minute

// A Store is safe for concurrent use. A file is durable once it is put.
type Store struct {
	locate func(location string) (b bucket.Bucket, name string, err error)

	mu     sync.Mutex
	opened map[string]bucket.Bucket // by name
}

// Local returns the store of the files below dir, an absolute path, which b holds.
func Local(dir string, b bucket.Bucket) *Store {
	return &Store{locate: func(location string) (bucket.Bucket, string, error) {
		path := "/" + strings.TrimLeft(strings.TrimPrefix(location, "file:"), "/")
		if name, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/")+"/"); ok {
			return b, name, nil
		}
		return nil, "", fmt.Errorf("%w: %s is not in %s; Iceberg records full paths, so name the directory as it was when the table was made", bucket.ErrRefused, location, dir)
	}}
}

// S3 returns the store of s3:// locations. It opens each bucket once.
func S3(open func(name string) (bucket.Bucket, error)) *Store {
	s := &Store{opened: map[string]bucket.Bucket{}}
	s.locate = func(location string) (bucket.Bucket, string, error) {
		scheme, path, _ := strings.Cut(location, "://")
		if scheme != "s3" && scheme != "s3a" {
			return nil, "", fmt.Errorf("%w: the catalog keeps a table at %s; choose a warehouse on S3", bucket.ErrRefused, location)
		}
		root, name, _ := strings.Cut(path, "/")
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.opened[root] == nil {
			b, err := open(root)
			if err != nil {
				return nil, "", fmt.Errorf("%w: %w", bucket.ErrRefused, err)
			}
			s.opened[root] = b
		}
		return s.opened[root], name, nil
	}
	return s
}

// Close ends the connections of the buckets that were opened.
func (s *Store) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.opened {
		if c, ok := b.(io.Closer); ok {
			err = errors.Join(err, c.Close())
		}
	}
	return err
}

// Put makes a file. Its name must have a random part, so that one which is there
// already can only be from an attempt whose reply was lost.
func (s *Store) Put(ctx context.Context, location string, content *io.SectionReader) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	b, name, err := s.locate(location)
	if err == nil {
		err = b.Create(ctx, name, content)
	}
	if errors.Is(err, bucket.ErrExists) {
		return nil
	}
	return err
}

// PutBytes is Put for a file in memory.
func (s *Store) PutBytes(ctx context.Context, location string, content []byte) error {
	return s.Put(ctx, location, io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content))))
}

// Get returns all of a file.
func (s *Store) Get(ctx context.Context, location string) (content []byte, err error) {
	err = s.read(ctx, location, 0, -1, func(body io.Reader) error {
		content, err = io.ReadAll(body)
		return err
	})
	return content, err
}

func (s *Store) read(ctx context.Context, location string, offset, length int64, use func(io.Reader) error) error {
	b, name, err := s.locate(location)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, _, err := b.Get(ctx, name, offset, length)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := use(body); err != nil {
		// Not wrapped, lest an EOF pass for the end of the data.
		return errors.New("reading " + location + ": " + err.Error())
	}
	return nil
}

// Section returns a reader of a file of a known size. Each read is a request.
func (s *Store) Section(ctx context.Context, location string, size int64) *io.SectionReader {
	return io.NewSectionReader(ranges{ctx, s, location}, 0, size)
}

type ranges struct {
	ctx      context.Context
	store    *Store
	location string
}

func (r ranges) ReadAt(p []byte, offset int64) (n int, err error) {
	err = r.store.read(r.ctx, r.location, offset, int64(len(p)), func(body io.Reader) error {
		n, err = io.ReadFull(body, p)
		return err
	})
	return n, err
}

// List yields the locations that start with prefix, in order.
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		b, start, err := s.locate(prefix)
		if err != nil {
			yield("", err)
			return
		}
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		for object, err := range b.List(ctx, start, "") {
			if !yield(prefix+strings.TrimPrefix(object.Name, start), err) {
				return
			}
		}
	}
}

// Delete removes a file, if it is there.
func (s *Store) Delete(ctx context.Context, location string) error {
	b, name, err := s.locate(location)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return b.Delete(ctx, name)
}
