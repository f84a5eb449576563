package kafkasink

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/walrill/walrill/event"
)

const cursorKey = "cursor"

// cursorPartitioner keeps cursors in partition 0, even of a topic that an
// operator has made with more.
type cursorPartitioner struct {
	kgo.Partitioner
	topic string
}

func (c cursorPartitioner) ForTopic(topic string) kgo.TopicPartitioner {
	if topic == c.topic {
		return kgo.ManualPartitioner().ForTopic(topic)
	}
	return c.Partitioner.ForTopic(topic)
}

// readCursor returns the last committed cursor. The topic has one writer, whom
// start has fenced, so its end stands still and no transaction there is open.
func (p *producer) readCursor() (event.Cursor, error) {
	admin, topic := kadm.NewClient(p.client), p.cursorTopic()
	offset := func(listed kadm.ListedOffsets, err error) (int64, error) {
		o, ok := listed.Lookup(topic, 0)
		if err == nil && !ok {
			err = errors.Join(listed.Error(), fmt.Errorf("topic %s has no offsets yet", topic))
		}
		return o.Offset, errors.Join(err, o.Err)
	}
	first, err := offset(admin.ListStartOffsets(p.ctx, topic))
	if err != nil {
		return "", err
	}
	end, err := offset(admin.ListEndOffsets(p.ctx, topic))
	// The answer is nearly always among the last few records, and much of the
	// topic may not be compacted yet.
	for span := int64(16); err == nil && end > first; span *= 16 {
		from := max(first, end-span)
		var cursor event.Cursor
		if cursor, err = p.lastCursor(from, end); cursor != "" || from == first {
			return cursor, err
		}
	}
	return "", err
}

func (p *producer) lastCursor(from, end int64) (cursor event.Cursor, _ error) {
	reader, err := p.cluster.NewClient(
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{p.cursorTopic(): {0: kgo.NewOffset().At(from)}}),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.DisableFetchSessions(),
		kgo.KeepControlRecords(), // the last offset is a marker's
	)
	if err != nil {
		return "", err
	}
	defer reader.Close()
	for from < end {
		fetches := reader.PollFetches(p.ctx)
		if err := fetches.Err(); err != nil {
			return "", fmt.Errorf("read %s: %w", p.cursorTopic(), err)
		}
		for r := range fetches.RecordsAll() {
			if from = r.Offset + 1; !r.Attrs.IsControl() && string(r.Key) == cursorKey {
				cursor = event.Cursor(r.Value)
			}
		}
	}
	return cursor, nil
}
