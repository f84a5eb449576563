package main

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// dropFromCache has the next read of these synced files go to the disk.
func dropFromCache(paths []string) error {
	for _, path := range paths {
		f, err := os.Open(path)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if err := errors.Join(unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED), f.Close()); err != nil {
			return err
		}
	}
	return nil
}
