package parquetsink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/event"
)

const (
	// requestTimeout bounds a few small requests. An upload gets more, as if it went at slowestUpload.
	requestTimeout = time.Minute
	slowestUpload  = 64 << 10 // bytes a second

	// Up to maxUploads tables are published at once, if each has less than smallBytes.
	maxUploads = 16
	smallBytes = 2 << 20

	// maxConflicts is how often a file's name may turn out to be taken.
	maxConflicts = 8
)

// A table is the unpublished rows of one table.
type table struct {
	name   tableName
	drafts []*draft // oldest first
	size   int64

	// reached is the footer of the newest file that is known of one day.
	reached    footer
	reachedDay int64
}

// publish stores the drafts of tables.
func (s *Sink) publish(ctx context.Context, tables ...*table) error {
	if err := s.ledger.check(ctx); err != nil {
		return err
	}
	var large []*table
	uploads, uploading := errgroup.WithContext(ctx)
	uploads.SetLimit(maxUploads)
	for _, t := range tables {
		if t.size >= smallBytes {
			large = append(large, t)
		} else if uploading.Err() == nil {
			uploads.Go(func() error { return s.publishTable(uploading, t) })
		}
	}
	if err := errors.Join(uploads.Wait(), ctx.Err()); err != nil {
		return err
	}
	for _, t := range large {
		if err := s.publishTable(ctx, t); err != nil {
			return err
		}
	}
	// It may still have rows that turned out not to be wanted.
	if err := s.queue.shorten(0); err != nil {
		return err
	}
	for _, t := range tables {
		for _, d := range t.drafts {
			d.discard()
			s.inMemory -= cap(d.tail)
		}
		s.drafts -= len(t.drafts)
		t.drafts, t.size = nil, 0
	}
	if s.drafts == 0 {
		s.spool.discard()
	}
	return nil
}

func (s *Sink) publishTable(ctx context.Context, t *table) error {
	for _, d := range t.drafts {
		if err := s.publishDraft(ctx, t, d); err != nil {
			return fmt.Errorf("table %s: %w", t.name.table, err)
		}
	}
	return nil
}

// publishDraft stores those of d's rows that its partition lacks.
func (s *Sink) publishDraft(ctx context.Context, t *table, d *draft) (err error) {
	partition := t.name.partition(d.day)
	// What is remembered never leaves a row out: its file may have been removed since.
	known := t.reached.Cursor != "" && t.reachedDay == d.day && t.reached.position() < d.first.position
	for range maxConflicts {
		if !known {
			if t.reached, err = lastFooter(ctx, s.config.Bucket, partition); err != nil {
				return err
			}
			t.reachedDay = d.day
		}
		if err := t.reached.admit(d); err != nil || t.reached.position() >= d.last.position {
			return err
		}
		if err = s.create(ctx, partition, d, t.reached.position()); err == nil {
			t.reached = d.footer()
		}
		if known = false; !errors.Is(err, bucket.ErrExists) {
			break
		}
	}
	return err
}

// create makes a file of d's rows that come after a position.
func (s *Sink) create(ctx context.Context, partition string, d *draft, after event.Position) error {
	e := d.ahead
	if e == nil || after >= d.first.position {
		e = s.newEncoder(d, after)
	} else {
		d.ahead = nil
	}
	defer e.large.discard()
	content, err := e.finish(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+time.Duration(content.Size()/slowestUpload)*time.Second)
	defer cancel()
	return s.config.Bucket.Create(ctx, numbered(partition, uint64(e.first), fileSuffix), content)
}
