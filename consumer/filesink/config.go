package filesink

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/internal/base/params"
)

// Config says where and how to write.
type Config struct {
	// Path is the file. It and its directories are made if missing. A name that
	// ends in .gz or .zst gets its lines compressed with gzip or zstd.
	Path string
	// URL, in place of Path, is file:PATH or file:///PATH. The path is taken
	// as it stands, without percent-decoding, up to the first question mark.
	URL string
	// Format is consumer.JSON by default.
	Format consumer.Format
	// Rotated (rotated) says that the file is removed, emptied or compressed on
	// purpose, so lines go on in a new one. Renaming it needs no such word.
	Rotated bool
	// RollBytes (roll_bytes) and RollInterval (roll_interval) end the file once it is
	// that large, or its first line that old. It gets the time in its name, and lines
	// go on in a new one. By default it never ends.
	RollBytes    int64
	RollInterval time.Duration
}

// Validate reports a mistake in c, without I/O.
func (c Config) Validate() error {
	_, err := c.path()
	return err
}

// path returns the file's path, and fills c from the URL.
func (c *Config) path() (string, error) {
	path := c.Path
	if path == "" && c.URL != "" {
		rest, ok := strings.CutPrefix(c.URL, "file:")
		if !ok {
			return "", fmt.Errorf("file: %w: it must start with %q", params.ErrInvalid, "file:")
		}
		var query string
		path, query, _ = strings.Cut(strings.TrimPrefix(rest, "//"), "?")
		q := params.NewQuery(&url.URL{RawQuery: query})
		q.Func("format", func(name string) error {
			if name != "json" && c.Format == nil {
				return fmt.Errorf("%q needs Config.Format; only json is built in", name)
			}
			return nil
		})
		var rotated bool
		q.Bool("rotated", &rotated)
		c.Rotated = c.Rotated || rotated
		params.Fill(q.Size, "roll_bytes", &c.RollBytes)
		params.Fill(q.Duration, "roll_interval", &c.RollInterval)
		if err := q.Err(); err != nil {
			return "", fmt.Errorf("file %s: %w", path, err)
		}
	}
	if path == "" || strings.HasSuffix(path, "/") {
		return "", errors.New("file: no file is named; write it like file:events.jsonl")
	}
	if c.RollBytes < 0 || c.RollInterval < 0 {
		return "", fmt.Errorf("file %s: RollBytes and RollInterval must not be negative; 0 means never", path)
	}
	return path, checkExtension(path, c.Format)
}
