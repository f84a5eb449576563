package bucketurl

import (
	"errors"
	"slices"
	"testing"

	"github.com/walrill/walrill/bucket/s3bucket"
	"github.com/walrill/walrill/internal/base/params"
)

func TestOpen(t *testing.T) {
	for url, want := range map[string]string{
		"file:logs/?own=1":        "file:logs",
		"file:///mnt/a%20b?own=1": "file:/mnt/a%20b",
		"s3://key:se/cr+et@logs/a/b/?endpoint=http://127.0.0.1:1&own=1": "s3://logs/a/b",
	} {
		var own bool
		if b, err := Open(url, func(q *params.Query) { q.Bool("own", &own) }); err != nil || b.String() != want || !own {
			t.Errorf("%s is %v, with its own parameter %v: %v", url, b, own, err)
		}
	}
	for _, url := range []string{"", "/mnt/logs", "file:", "file:logs?endpoint=x", "gs://logs", "s3://key:secret@logs?own=1"} {
		if _, err := Open(url, nil); !errors.Is(err, params.ErrInvalid) {
			t.Errorf("%q: %v", url, err)
		}
	}
}

func TestEveryParameterOfS3IsPassedOn(t *testing.T) {
	unknown, ok := errors.AsType[*params.Error](s3bucket.Config{URL: "s3://logs?x=1"}.Validate())
	if !ok || !slices.Equal(unknown.Known, s3Parameters) {
		t.Errorf("s3bucket answers %+v", unknown)
	}
}
