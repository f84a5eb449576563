package harness

import (
	"os"

	"golang.org/x/sys/unix"
)

// WarmMemory touches and frees so many bytes, unless the run is quick or cold.
//
// Some virtual machines hand free memory back to their host within seconds, and
// then take ten times as long over each new page of the page cache. A short run
// into new files would measure that, and not the contender.
func (r *Run) WarmMemory(bytes int) {
	if r.Quick || r.cold {
		return
	}
	mem, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		r.Notef("memory not warmed: %v", err)
		return
	}
	for i := 0; i < len(mem); i += os.Getpagesize() {
		mem[i] = 1
	}
	_ = unix.Munmap(mem) // it was just mapped
}
