package ringbuf_test

import (
	"fmt"

	"github.com/walrill/walrill/ringbuf"
)

func Example() {
	var ring ringbuf.Ring[string]
	segment := ring.Rotate(make([]byte, 12), "first lap", 0)

	for _, word := range []string{"one ", "two ", "three "} {
		offset, ok := segment.Reserve(len(word))
		if !ok {
			fmt.Printf("no room for %q in the %s\n", word, segment.Owner)
			break
		}
		copy(segment.Frame(offset, len(word)), word)
		segment.Commit(offset, len(word))
	}
	segment.Seal()
	fmt.Printf("%q\n", segment.Poll(0))
	// Output:
	// no room for "three " in the first lap
	// "one two "
}
