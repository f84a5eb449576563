// Package bucket is what Walrill asks of object storage. An archive of the log
// and the lake's destinations keep their objects in a [Bucket].
package bucket

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"
)

var (
	// ErrExists means that the name is taken. The object may be the caller's
	// own, from an attempt whose reply was lost.
	ErrExists = errors.New("the object exists")
	// ErrNotFound means that no object has the name.
	ErrNotFound = errors.New("no such object")
	// ErrRefused means that the store answered, and that asking again is of no
	// use until someone changes a setting: wrong credentials, or no such bucket.
	ErrRefused = errors.New("the store refuses")
)

// A Bucket holds objects under names of parts joined by slashes. An object
// appears whole or not at all, never changes, and is durable and visible to
// every reader once it is made. A Bucket is safe for concurrent use.
//
// No part of a name is empty, "." or "..", and no object's name is a folder of
// another's. A request lasts as long as its context allows.
//
// A write that fails with any error but ErrExists may have happened, or may
// still happen later.
type Bucket interface {
	// Create makes an object of all of content, unless the name is taken. Of
	// several that race for a name, one succeeds.
	Create(ctx context.Context, name string, content *io.SectionReader) error
	// Get reads length bytes from offset, or to the end if that comes first or
	// length is negative. The Object describes the whole.
	Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, Object, error)
	// List yields the objects whose names start with prefix and sort after
	// after, in the order of their names' bytes. An error ends it.
	List(ctx context.Context, prefix, after string) iter.Seq2[Object, error]
	// Delete removes an object. One that is missing is no error.
	Delete(ctx context.Context, name string) error
	// String says where the bucket is, with no secret.
	String() string
}

// An Object describes what a name holds.
type Object struct {
	Name    string
	Size    int64
	Created time.Time // by the store's clock
}
