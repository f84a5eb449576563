// Package buckettest has the test that every [bucket.Bucket] passes, and gives
// tests a place in the shared S3 store.
package buckettest

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/testing/testenv"
)

// S3 returns the URL, with credentials, of an empty prefix in the shared store.
func S3(t testing.TB) string {
	t.Helper()
	return strings.Replace(testenv.SeaweedFS.URL(t), "?", "/"+strings.ToLower(rand.Text())+"?", 1)
}

// Content returns text as [bucket.Bucket.Create] takes it.
func Content(text string) *io.SectionReader {
	return io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))
}

// Suite tests the contract. open returns an empty bucket.
func Suite(t *testing.T, open func(*testing.T) bucket.Bucket) {
	for name, test := range map[string]func(rig){
		"create": rig.createsOnce, "ranges": rig.readsRanges, "list": rig.lists, "delete": rig.deletes, "cancel": rig.cancels, "probe": rig.passesProbe,
	} {
		t.Run(name, func(t *testing.T) { test(rig{t, open(t)}) })
	}
}

type rig struct {
	*testing.T
	b bucket.Bucket
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) read(name string, offset, length int64) (string, bucket.Object) {
	r.Helper()
	body, object, err := r.b.Get(r.Context(), name, offset, length)
	r.must(err)
	data, err := io.ReadAll(body)
	r.must(errors.Join(err, body.Close()))
	return string(data), object
}

func (r rig) names(prefix, after string) (names []string) {
	r.Helper()
	for object, err := range r.b.List(r.Context(), prefix, after) {
		r.must(err)
		names = append(names, object.Name)
	}
	return names
}

func (r rig) createsOnce() {
	// The large one is past the size at which clients upload in parts, and drop the condition.
	for name, text := range map[string]string{"empty": "", "a/b c+d%2F=é?#": "text", "large": strings.Repeat("x", 17<<20)} {
		r.must(r.b.Create(r.Context(), name, Content(text)))
		if err := r.b.Create(r.Context(), name, Content(text+"!")); !errors.Is(err, bucket.ErrExists) {
			r.Errorf("creating %q again: %v", name, err)
		}
		got, object := r.read(name, 0, -1)
		if got != text || object.Name != name || object.Size != int64(len(text)) || time.Since(object.Created).Abs() > time.Hour {
			r.Errorf("%q holds %d bytes, as %+v", name, len(got), object)
		}
		if names := r.names(name, ""); !slices.Equal(names, []string{name}) {
			r.Errorf("%q is listed as %q", name, names)
		}
	}
}

func (r rig) readsRanges() {
	content := Content("0123456789")
	_, err := content.Seek(4, io.SeekStart)
	r.must(errors.Join(err, r.b.Create(r.Context(), "digits", content), r.b.Create(r.Context(), "empty", Content(""))))
	for _, c := range []struct {
		offset, length int64
		want           string
	}{{0, -1, "0123456789"}, {0, 1, "0"}, {0, 0, ""}, {3, 4, "3456"}, {7, -1, "789"}, {7, 100, "789"}, {7, 1<<63 - 1, "789"}, {10, -1, ""}, {20, 5, ""}} {
		if got, object := r.read("digits", c.offset, c.length); got != c.want || object.Size != 10 {
			r.Errorf("%d bytes from %d are %q, of %d", c.length, c.offset, got, object.Size)
		}
	}
	if got, object := r.read("empty", 0, 8); got != "" || object.Size != 0 {
		r.Errorf("an empty object holds %q, of %d", got, object.Size)
	}
}

func (r rig) lists() {
	if names := r.names("", ""); names != nil {
		r.Fatalf("an empty bucket holds %q", names)
	}
	all := []string{"a/1", "a/2", "a/b/1", "a/c", "ab", "b/10", "b/9", "c"}
	for _, name := range slices.Backward(all) {
		r.must(r.b.Create(r.Context(), name, Content(name)))
	}
	for _, prefix := range []string{"", "a", "a/", "a/b", "b/1", "d/"} {
		for _, after := range []string{"", "a/1", "a/b/1", "b/2", "c"} {
			want := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name <= after || !strings.HasPrefix(name, prefix) })
			if got := r.names(prefix, after); !slices.Equal(got, want) {
				r.Errorf("with prefix %q after %q: %q, want %q", prefix, after, got, want)
			}
		}
	}
	for object, err := range r.b.List(r.Context(), "", "") {
		if err != nil || object.Size != 3 || object.Created.IsZero() {
			r.Errorf("the first object is %+v: %v", object, err)
		}
		break
	}
}

func (r rig) deletes() {
	r.must(r.b.Delete(r.Context(), "a/b"))
	for _, text := range []string{"first", "second"} {
		r.must(r.b.Create(r.Context(), "a/b", Content(text)))
		if got, _ := r.read("a/b", 0, -1); got != text {
			r.Errorf("got %q, want %q", got, text)
		}
		r.must(r.b.Delete(r.Context(), "a/b"))
		for _, length := range []int64{-1, 0, 1} {
			if _, _, err := r.b.Get(r.Context(), "a/b", 0, length); !errors.Is(err, bucket.ErrNotFound) {
				r.Errorf("reading %d bytes of a deleted object: %v", length, err)
			}
		}
		if names := r.names("", ""); names != nil {
			r.Errorf("%q is left", names)
		}
	}
}

// cancels holds that a list which was cut short does not pass for a whole one.
func (r rig) cancels() {
	r.must(r.b.Create(r.Context(), "a", Content("")))
	ctx, cancel := context.WithCancel(r.Context())
	cancel()
	var last error
	for _, err := range r.b.List(ctx, "", "") {
		last = err
	}
	if !errors.Is(last, context.Canceled) {
		r.Errorf("a cancelled list ended with %v", last)
	}
}

func (r rig) passesProbe() {
	r.must(bucket.Probe(r.Context(), r.b))
	if names := r.names("", ""); names != nil {
		r.Errorf("the probe left %q", names)
	}
}
