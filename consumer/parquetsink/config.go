package parquetsink

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/base/params"
	"github.com/walrill/walrill/internal/conn/bucketurl"
)

// Config says where to write, and how often.
type Config struct {
	// URL is parquet:DIR, or parquet+s3://BUCKET/PREFIX with the parameters of
	// package s3bucket. A field that is set wins over its parameter.
	URL string
	// Bucket, in place of URL, is any other store.
	Bucket bucket.Bucket
	// Name is the consumer's. If it is set, a consumer of another name is kept out.
	Name string

	// RollInterval is the longest that a change waits for its file. The default is a minute.
	RollInterval time.Duration
	// RollBytes ends a table's file sooner, once its rows take that much as JSON.
	// The default is 256 MiB.
	RollBytes int64
	// SpoolDir holds the rows that wait, about four times RollBytes at most, in files
	// that have no name. The default is the system's directory for temporary files.
	SpoolDir string
}

// Validate reports a mistake in c, without I/O.
func (c Config) Validate() error {
	_, err := c.resolve()
	return err
}

// resolve returns c with its Bucket and its defaults.
func (c Config) resolve() (_ Config, err error) {
	switch {
	case (c.URL == "") == (c.Bucket == nil):
		err = errors.New("set either URL or Bucket")
	case c.URL != "":
		c.Bucket, err = openBucket(c.URL, func(q *params.Query) {
			params.Fill(q.Duration, "roll_interval", &c.RollInterval)
			params.Fill(q.Size, "roll_bytes", &c.RollBytes)
		})
	}
	if err == nil && (c.RollInterval < 0 || c.RollBytes < 0) {
		err = errors.New("RollInterval and RollBytes must not be negative; 0 means the default")
	}
	if err != nil {
		return c, fmt.Errorf("parquet: %w", err)
	}
	c.RollInterval, c.RollBytes = cmp.Or(c.RollInterval, time.Minute), cmp.Or(c.RollBytes, 256<<20)
	return c, nil
}

func openBucket(raw string, read func(*params.Query)) (bucket.Bucket, error) {
	if strings.HasPrefix(raw, "parquet+s3://") {
		return bucketurl.Open(strings.TrimPrefix(raw, "parquet+"), read)
	}
	rest, ok := strings.CutPrefix(raw, "parquet:")
	path, _, _ := strings.Cut(strings.TrimPrefix(rest, "//"), "?")
	if !ok || path == "" || strings.Contains(path, "://") {
		return nil, fmt.Errorf("%w: write parquet:DIR, or parquet+s3://BUCKET/PREFIX", params.ErrInvalid)
	}
	if strings.HasSuffix(path, ".parquet") {
		return nil, fmt.Errorf("%w: it names a file, and there will be many; name their folder, as in parquet:lake", params.ErrInvalid)
	}
	return bucketurl.Open("file:"+rest, read)
}
