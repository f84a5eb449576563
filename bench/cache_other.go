//go:build !linux

package main

import (
	"fmt"

	"github.com/walrill/walrill/bench/harness"
)

func dropFromCache([]string) error {
	return fmt.Errorf("%w: only Linux drops single files from its cache", harness.ErrSkipped)
}
