package wal

import (
	"fmt"
	"runtime/debug"
)

// A mapped page can fault though its space was allocated: on a copy-on-write
// file system that is full, after an I/O error, or if somebody truncates the
// file. That must not end the host, so code that touches a mapping starts with
//
//	defer catchFault(trapFaults(), handle)

func trapFaults() (before bool) { return debug.SetPanicOnFault(true) }

func catchFault(before bool, handle func(error)) {
	debug.SetPanicOnFault(before)
	if p := recover(); p != nil {
		handle(fmt.Errorf("fault in a segment's memory: %v", p))
	}
}
