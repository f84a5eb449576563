package vfs

import (
	"errors"
	"syscall"
)

// NoSpace reports whether err says that the disk, or a quota on it, is full.
func NoSpace(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
