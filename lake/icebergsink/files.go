package icebergsink

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/lake/internal/icetable"
	"github.com/walrill/walrill/lake/internal/keyindex"
)

// An output is a data file that is being written. It is in its table's content already.
type output struct {
	*icetable.Writer
	index *keyindex.Index // nil in a table with no key
}

func (t *table) indexDir() keyindex.Dir {
	return keyindex.Dir(filepath.Join(t.settings.IndexDir, digest(t.UUID)))
}

func (t *table) indexName(f *icetable.DataFile) string {
	return digest(f.Location) + digest(f.Location, t.currentLayout().keyName)
}

func (t *table) keepIndex(name string, index *keyindex.Index) {
	if t.indexes == nil {
		t.indexes = map[string]*keyindex.Index{}
	}
	t.indexes[name] = index
}

// indexOf builds a file's index if there is none, as for another writer's.
func (t *table) indexOf(ctx context.Context, f *icetable.DataFile) (*keyindex.Index, error) {
	name := t.indexName(f)
	index := t.indexes[name]
	if index == nil {
		index = t.indexDir().Open(name, f.Rows)
	}
	if index == nil {
		index = t.indexDir().New(name)
		l := t.layout
		reader, err := t.ice.Open(ctx, f, l.key.fields)
		for row := int64(0); row < f.Rows && err == nil; row++ {
			if err = reader.Read(l.key.row, row); err == nil {
				err = index.Add(l.keyOfRow())
			}
		}
		if err == nil {
			err = index.Finish()
		}
		if err != nil {
			return nil, fmt.Errorf("indexing the keys of %s: %w", t.Name, err)
		}
	}
	t.keepIndex(name, index)
	return index, nil
}

// find passes each live row that has one of keys, which are sorted, to found.
func (t *table) find(ctx context.Context, keys []keyindex.Key, found func(i int, f *icetable.DataFile, row int64)) error {
	for _, f := range t.content.Files {
		index, err := t.indexOf(ctx, f)
		if err != nil {
			return err
		}
		err = index.Find(keys, func(i int, row int64) {
			if !f.IsDeleted(row) {
				found(i, f, row)
			}
		})
		if err != nil {
			return fmt.Errorf("the index of %s: %w", t.Name, err)
		}
	}
	return nil
}

func (t *table) writeImage(ctx context.Context, row image, key keyindex.Key) error {
	if err := t.layout.whole.decode(row.json, event.ImageAfter, row.verbatim); err != nil {
		return halt("table %q: %w", t.Table, err)
	}
	return t.writeRow(ctx, key)
}

// writeRow writes t.layout.whole.row.
func (t *table) writeRow(ctx context.Context, key keyindex.Key) error {
	l := t.layout
	if t.output == nil {
		w, err := t.ice.NewWriter(l.whole.fields)
		if err != nil {
			return err
		}
		t.output, t.content.Files = &output{Writer: w}, append(t.content.Files, w.File)
		if name := t.indexName(w.File); len(l.Key) > 0 {
			t.output.index = t.indexDir().New(name)
			t.keepIndex(name, t.output.index)
		}
	}
	err := t.output.Write(l.whole.row)
	if err == nil && t.output.index != nil {
		err = t.output.index.Add(key)
	}
	if err == nil && t.output.Full() {
		err = t.finishFile(ctx)
	}
	return err
}

func (t *table) finishFile(ctx context.Context) error {
	o := t.output
	if o == nil {
		return nil
	}
	defer o.Close()
	if t.output = nil; o.index != nil {
		if err := o.index.Finish(); err != nil {
			return err
		}
	}
	return o.Finish(ctx)
}

// read leaves a stored row in l.whole.row.
func (l *layout) read(reader *icetable.Reader, row int64) error {
	if err := reader.Read(l.whole.row, row); err != nil {
		return err
	}
	return l.prune()
}

// scan calls visit with each live row of files in l.whole.row.
func (l *layout) scan(ctx context.Context, ice *icetable.Table, files []*icetable.DataFile, visit func() error) error {
	for _, f := range files {
		reader, err := ice.Open(ctx, f, l.whole.fields)
		for row := int64(0); row < f.Rows && err == nil; row++ {
			if f.IsDeleted(row) {
				continue
			}
			if err = l.read(reader, row); err == nil {
				err = visit()
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
