// Package s3bucket is a [bucket.Bucket] in Amazon S3, or in a store with the
// same API and conditional writes. It talks to the store, and to no other
// address unless the settings name one for credentials.
package s3bucket

import (
	"context"
	"crypto/md5"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/minio/minio-go/v7"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/base/printable"
)

// A Bucket is the objects under one prefix. An object holds 5 GiB at most.
type Bucket struct {
	// Core never uploads in parts, where the client would drop the condition.
	core      *minio.Core
	transport *http.Transport
	name      string
	prefix    string      // empty, or with a slash at its end
	sought    atomic.Bool // the store has been asked for the bucket, and did not deny having it
}

// New makes no request.
func New(config Config) (*Bucket, error) {
	s, err := config.read()
	if err != nil {
		return nil, err
	}
	core, transport, err := s.client()
	if err != nil {
		return nil, err
	}
	return &Bucket{core: core, transport: transport, name: s.bucket, prefix: s.prefix}, nil
}

// Close ends the idle connections. Without it they end by themselves within a minute.
func (b *Bucket) Close() error {
	b.transport.CloseIdleConnections()
	return nil
}

// String returns s3://BUCKET/PREFIX.
func (b *Bucket) String() string { return strings.TrimSuffix("s3://"+b.name+"/"+b.prefix, "/") }

func validName(name string) bool { return fs.ValidPath(name) && name != "." }

func (b *Bucket) key(name string) (string, error) {
	if !validName(name) {
		return "", fmt.Errorf("%w: %q cannot name an object in %s", bucket.ErrRefused, name, b)
	}
	return b.prefix + name, nil
}

// Create implements [bucket.Bucket].
func (b *Bucket) Create(ctx context.Context, name string, content *io.SectionReader) error {
	key, err := b.key(name)
	if err != nil {
		return err
	}
	if err := b.seek(ctx, key); err != nil {
		return b.explain("creating", name, err)
	}
	size, digest := content.Size(), md5.New()
	if _, err := io.CopyN(digest, io.NewSectionReader(content, 0, size), size); err != nil {
		return err
	}
	// The digest is signed and the store checks it, so a second hash would add nothing.
	options := minio.PutObjectOptions{DisableContentSha256: true}
	options.SetMatchETagExcept("*")
	_, err = b.core.PutObject(ctx, b.name, key, io.NewSectionReader(content, 0, size), size, base64.StdEncoding.EncodeToString(digest.Sum(nil)), "", options)
	return b.explain("creating", name, err)
}

// seek reads before the first write, at which SeaweedFS would make a mistyped bucket.
func (b *Bucket) seek(ctx context.Context, key string) error {
	if b.sought.Load() {
		return nil
	}
	body, _, _, err := b.core.GetObject(ctx, b.name, key, minio.GetObjectOptions{})
	if err == nil {
		body.Close()
	} else if reply := minio.ToErrorResponse(err); reply.Code == minio.NoSuchBucket || reply.StatusCode/100 != 4 {
		return err
	}
	b.sought.Store(true) // credentials that may only write get no further answer
	return nil
}

// Get implements [bucket.Bucket].
func (b *Bucket) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, bucket.Object, error) {
	key, err := b.key(name)
	if err != nil {
		return nil, bucket.Object{}, err
	}
	var options minio.GetObjectOptions
	if length < 0 || length > math.MaxInt64-offset {
		length = math.MaxInt64
	}
	ranged := offset > 0 || length < math.MaxInt64
	if length < math.MaxInt64 {
		options.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+max(length, 1)-1)) // no range is empty
	} else if ranged {
		options.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	body, info, header, err := b.core.GetObject(ctx, b.name, key, options)
	if minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
		body, ranged = http.NoBody, false
		info, err = b.core.StatObject(ctx, b.name, key, minio.StatObjectOptions{})
	}
	if err != nil {
		return nil, bucket.Object{}, b.explain("reading", name, err)
	}
	object := bucket.Object{Name: name, Size: info.Size, Created: info.LastModified}
	if _, total, partial := strings.Cut(header.Get("Content-Range"), "/"); partial {
		object.Size, err = strconv.ParseInt(total, 10, 64)
	} else if ranged {
		_, err = io.CopyN(io.Discard, body, min(offset, info.Size)) // the store sent the whole
	}
	if err != nil {
		body.Close()
		return nil, bucket.Object{}, b.explain("reading", name, err)
	}
	return limited{io.LimitReader(body, length), body}, object, nil
}

type limited struct {
	io.Reader
	io.Closer
}

// List implements [bucket.Bucket].
func (b *Bucket) List(ctx context.Context, prefix, after string) iter.Seq2[bucket.Object, error] {
	options := minio.ListObjectsOptions{Prefix: b.prefix + prefix, Recursive: true, FetchOwner: new(false)}
	if after != "" && strings.HasPrefix(after, prefix) {
		// SeaweedFS loses names unless a start goes with a prefix that is one of its folders.
		options.Prefix, options.StartAfter = b.prefix+prefix[:strings.LastIndexByte(prefix, '/')+1], b.prefix+after
	}
	return func(yield func(bucket.Object, error) bool) {
		for info := range b.core.ListObjectsIter(ctx, b.name, options) {
			if info.Err != nil {
				yield(bucket.Object{}, b.explain("listing", prefix, info.Err))
				return
			}
			name := strings.TrimPrefix(info.Key, b.prefix)
			if name > prefix && !strings.HasPrefix(name, prefix) {
				return
			}
			// Consoles make folders as objects with a slash at the end.
			if validName(name) && name > after && !yield(bucket.Object{Name: name, Size: info.Size, Created: info.LastModified}, nil) {
				return
			}
		}
		if err := ctx.Err(); err != nil { // the client ends a cancelled list as if it were whole
			yield(bucket.Object{}, err)
		}
	}
}

// Delete implements [bucket.Bucket].
func (b *Bucket) Delete(ctx context.Context, name string) error {
	key, err := b.key(name)
	if err != nil {
		return err
	}
	err = b.core.RemoveObject(ctx, b.name, key, minio.RemoveObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil
	}
	return b.explain("deleting", name, err)
}

// remedies are for the codes that no retry cures.
var remedies = map[string]string{
	"NoSuchBucket":                 "create the bucket, or correct its name",
	"AccessDenied":                 "allow these credentials s3:GetObject, s3:PutObject, s3:DeleteObject and s3:ListBucket",
	"InvalidAccessKeyId":           "correct the access key",
	"SignatureDoesNotMatch":        "correct the secret key",
	"RequestTimeTooSkewed":         "set this machine's clock",
	"AuthorizationHeaderMalformed": "set region to the bucket's",
	"PermanentRedirect":            "set region to the bucket's",
	"NotImplemented":               "use a store that supports If-None-Match on PUT",
}

func (b *Bucket) explain(doing, name string, err error) error {
	if err == nil {
		return nil
	}
	switch reply := minio.ToErrorResponse(err); {
	case reply.StatusCode == http.StatusPreconditionFailed:
		err = bucket.ErrExists
	case reply.Code == minio.NoSuchKey && doing == "reading":
		err = bucket.ErrNotFound
	case remedies[reply.Code] != "":
		err = fmt.Errorf("%w (%s); %s", bucket.ErrRefused, reply.Code, remedies[reply.Code])
	case errors.As(err, new(x509.UnknownAuthorityError)):
		err = fmt.Errorf("%w; name the store's authority with tls_ca, or AWS_CA_BUNDLE", err)
	case errors.Is(err, http.ErrSchemeMismatch):
		err = fmt.Errorf("%w; turn on the store's TLS, or write its endpoint with http://", err)
	case reply.StatusCode != 0:
		err = fmt.Errorf("status %d: %.200s", reply.StatusCode, printable.Line(reply.Error()))
	}
	return fmt.Errorf("%s %s/%s: %w", doing, b, name, err)
}
