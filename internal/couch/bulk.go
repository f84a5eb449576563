package couch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/walrill/walrill/internal/jsonx"
)

// A Ref names a document, or with Rev one revision of it.
type Ref struct {
	ID  string `json:"id"`
	Rev string `json:"rev,omitempty"`
}

// A Doc is one revision of a document.
type Doc struct {
	Rev     string
	Deleted bool
	// Fields holds the document's own members, each after a comma. Those of
	// CouchDB, which start with an underscore, are left out.
	Fields []byte
}

// Parse sets d from a document's JSON, and reuses d.Fields.
func (d *Doc) Parse(doc []byte) error {
	*d = Doc{Fields: d.Fields[:0]}
	err := jsonx.Fields(doc, func(name, value []byte) error {
		switch {
		case !bytes.HasPrefix(name, []byte("_")):
			d.Fields = AppendField(d.Fields, name, value)
		case string(name) == "_deleted":
			d.Deleted = string(value) == "true"
		case string(name) == "_rev":
			rev, err := jsonx.Unquote(nil, value)
			d.Rev = string(rev)
			return err
		}
		return nil
	})
	if err != nil || d.Rev == "" {
		return fmt.Errorf("the server sent %d bytes that are no document", len(doc))
	}
	return nil
}

// AppendField appends a member as Doc.Fields holds it.
func AppendField(fields, name, value []byte) []byte {
	return append(append(jsonx.AppendString(append(fields, ','), name), ':'), value...)
}

// byRank puts the winning revision first, as the server chooses it.
func byRank(a, b Doc) int {
	if a.Deleted != b.Deleted {
		if a.Deleted {
			return 1
		}
		return -1
	}
	return cmp.Or(cmp.Compare(Generation(b.Rev), Generation(a.Rev)), cmp.Compare(b.Rev, a.Rev))
}

// BulkGet passes each document's leaves to visit, the winner first: all of
// them, or those that descend from the revision asked for. There are none if
// the server knows no such thing. They are valid during the call.
func (c *Client) BulkGet(ctx context.Context, db string, refs []Ref, visit func(id string, leaves []Doc) error) error {
	body, err := json.Marshal(map[string][]Ref{"docs": refs})
	if err != nil {
		return err
	}
	query := url.Values{}
	if slices.ContainsFunc(refs, func(r Ref) bool { return r.Rev != "" }) {
		query.Set("latest", "true")
	}
	var (
		result bulkResult
		count  int
	)
	err = c.call(ctx, http.MethodPost, path(db, "_bulk_get"), query, body, func(r io.Reader) error {
		return readResults(r, func(dec *json.Decoder) error {
			if err := result.read(dec); err != nil {
				return err
			}
			count++
			return visit(result.ID, result.leaves)
		}, map[string]any{})
	})
	if err == nil && count != len(refs) {
		err = fmt.Errorf("the server answered for %d documents of %d", count, len(refs))
	}
	return err
}

// A bulkResult is the answer for one Ref. It reuses its buffers.
type bulkResult struct {
	failure
	ID   string
	Docs []struct {
		OK    json.RawMessage
		Error *failure
	}
	leaves []Doc
}

func (r *bulkResult) read(dec *json.Decoder) error {
	for i := range r.Docs {
		r.Docs[i].OK, r.Docs[i].Error = r.Docs[i].OK[:0], nil
	}
	*r = bulkResult{Docs: r.Docs[:0], leaves: r.leaves[:0]}
	if err := errors.Join(dec.Decode(r), r.err()); err != nil {
		return err
	}
	if r.ID == "" {
		return errors.New("the server sent a document with no id")
	}
	for _, leaf := range r.Docs {
		if leaf.Error != nil {
			if string(leaf.Error.Error) == `"not_found"` {
				continue
			}
			return fmt.Errorf("document %q: %.200s, %.200s", r.ID, leaf.Error.Error, leaf.Error.Reason)
		}
		n := len(r.leaves)
		r.leaves = slices.Grow(r.leaves, 1)[:n+1]
		if err := r.leaves[n].Parse(leaf.OK); err != nil {
			return fmt.Errorf("document %q: %w", r.ID, err)
		}
	}
	slices.SortFunc(r.leaves, byRank)
	return nil
}

// A Refusal is the server's word on a document that it did not write.
type Refusal struct{ ID, Error, Reason string }

// BulkDocs writes documents, and returns those that were refused.
func (c *Client) BulkDocs(ctx context.Context, db string, docs [][]byte) ([]Refusal, error) {
	body := slices.Concat([]byte(`{"docs":[`), bytes.Join(docs, []byte(",")), []byte("]}"))
	var results []Refusal
	if err := c.call(ctx, http.MethodPost, path(db, "_bulk_docs"), nil, body, decodeInto(&results)); err != nil {
		return nil, err
	}
	if len(results) != len(docs) {
		return nil, fmt.Errorf("the server answered for %d documents of %d", len(results), len(docs))
	}
	return slices.DeleteFunc(results, func(r Refusal) bool { return r.Error == "" }), nil
}
