package mysql

import (
	"context"
	"encoding/json"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/mysql/internal/myrow"
)

// spillBytes is how much of a transaction is held before the engine spools it.
const spillBytes = 1 << 20

// An output is the next commit to the log: changes, and the edits of the state
// that go with them.
type output struct {
	log       sources.Log
	batch     myrow.Batch
	tx        sources.Tx // once some changes have been spilled
	truncates []event.Change
	edits     sources.Batch
}

func (o *output) put(key string, value any) {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // the state's types are plain data
	}
	o.edits.Put[key] = text
}

func (o *output) remove(key string) {
	delete(o.edits.Put, key)
	o.edits.Delete = append(o.edits.Delete, key)
}

func (o *output) truncate(c event.Change) {
	o.batch.Changes, o.truncates = append(o.batch.Changes, c), append(o.truncates, c)
}

func (o *output) empty() bool {
	return o.tx == nil && len(o.batch.Changes)+len(o.edits.Put)+len(o.edits.Delete) == 0 && o.edits.Handled == ""
}

// spill hands the changes to the engine, if there are many.
func (o *output) spill(ctx context.Context) error {
	if o.batch.Size() < spillBytes {
		return nil
	}
	if o.tx == nil {
		o.tx = o.log.Begin()
	}
	defer o.batch.Reset()
	return o.tx.Add(ctx, o.batch.Changes...)
}

// discard drops the rows. Truncates stay, as the state already tells of them.
func (o *output) discard() {
	if o.tx != nil {
		o.tx.Abort()
	}
	o.batch.Reset()
	o.tx, o.batch.Changes = nil, append(o.batch.Changes, o.truncates...)
}

func (o *output) commit(ctx context.Context) (err error) {
	if o.empty() {
		return nil
	}
	if o.edits.Changes = o.batch.Changes; o.tx != nil {
		_, err = o.tx.Commit(ctx, o.edits)
	} else {
		_, err = o.log.Commit(ctx, o.edits)
	}
	clear(o.edits.Put)
	o.edits, o.truncates = sources.Batch{Put: o.edits.Put}, nil
	o.discard()
	return err
}
