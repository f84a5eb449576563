package archive

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/walrill/walrill/wal"
)

// inFlight is how many data objects are sent at a time.
const inFlight = 4

// piece compresses a stretch onto the end of blocks.
func (c codec) piece(blocks *[]byte, s *wal.Stretch) piece {
	return piece{Segment: s.Segment, From: s.From, End: s.End(), block: c.add(blocks, s.Frames)}
}

// An upload turns frames into the pieces of one entry. However many they are, it
// holds a few objects' worth.
type upload struct {
	w      *Writer
	pieces []piece
	blocks []byte
	placed int // the pieces before it are in data objects

	slots   chan struct{}
	sending sync.WaitGroup
}

// upload sends what an entry cannot hold of the frames between two positions, and
// returns its pieces and its blocks.
func (w *Writer) upload(from, to uint64) ([]piece, []byte, error) {
	if from == to {
		return nil, nil, nil
	}
	if w.buf == nil {
		w.buf = make([]byte, w.Limits.PieceBytes)
	}
	u := &upload{w: w, slots: make(chan struct{}, inFlight)}
	err := w.host.Log.Export(from, to, w.buf, u.add)
	if err == nil && len(u.blocks) > w.Limits.InlineBytes {
		err = u.send()
	}
	u.sending.Wait()
	return u.pieces, u.blocks, cmp.Or(err, w.ended())
}

func (u *upload) add(s wal.Stretch) error {
	if limits := u.w.Limits; len(u.blocks) > limits.InlineBytes { // it will be a data object
		u.blocks = slices.Grow(u.blocks, limits.ObjectBytes+limits.PieceBytes-len(u.blocks))
	}
	u.pieces = append(u.pieces, u.w.piece(&u.blocks, &s))
	if len(u.blocks) >= u.w.Limits.ObjectBytes {
		return u.send()
	}
	return nil
}

// send makes a data object of the blocks so far.
func (u *upload) send() error {
	w := u.w
	u.slots <- struct{}{}
	if err := w.awaitRenewal(); err != nil {
		return err
	}
	w.objects++
	name := fmt.Sprintf("%s%016x-%s-%d", data, u.pieces[len(u.pieces)-1].End, w.picture().Writer, w.objects)
	for ; u.placed < len(u.pieces); u.placed++ {
		u.pieces[u.placed].Object = name
	}
	content := u.blocks
	u.blocks = nil
	u.sending.Go(func() {
		if err := w.writing.put(w.ctx, name, content); err != nil {
			w.stop(err)
		}
		<-u.slots
	})
	return nil
}
