// Package bucketurl opens the bucket that a URL names: s3://BUCKET/PREFIX, or
// file:PATH for a mounted volume.
package bucketurl

import (
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/bucket/s3bucket"
	"github.com/walrill/walrill/internal/base/params"
)

// s3Parameters are those that s3bucket reads.
var s3Parameters = []string{"endpoint", "region", "instance_role", "virtual_host", "tls_ca", "tls_cert", "tls_key", "tls_password"}

// Open makes no request. read, which may be nil, takes the caller's own
// parameters; any that neither it nor the store knows is an error.
func Open(raw string, read func(*params.Query)) (bucket.Bucket, error) {
	if read == nil {
		read = func(*params.Query) {}
	}
	if rest, ok := strings.CutPrefix(raw, "file:"); ok {
		path, query, _ := strings.Cut(rest, "?")
		if path = strings.TrimPrefix(path, "//"); path == "" {
			return nil, fmt.Errorf("%w: it names no folder; write file:PATH", params.ErrInvalid)
		}
		if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
			path = home + path[1:]
		}
		q := params.NewQuery(&url.URL{RawQuery: query})
		if read(q); q.Err() != nil {
			return nil, q.Err()
		}
		return bucket.Dir(path), nil
	}
	if !strings.HasPrefix(strings.ToLower(strings.TrimSpace(raw)), "s3://") {
		return nil, fmt.Errorf("%w: write s3://BUCKET/PREFIX, or file:PATH for a mounted volume", params.ErrInvalid)
	}
	u, err := params.ParseURL(raw, "s3")
	if err != nil {
		return nil, err
	}
	q := params.NewQuery(u)
	read(q)
	u.RawQuery = q.Pass(s3Parameters...).Encode()
	if err := q.Err(); err != nil {
		return nil, err
	}
	b, err := s3bucket.New(s3bucket.Config{URL: u.String()})
	if err != nil {
		return nil, err
	}
	return b, nil
}
