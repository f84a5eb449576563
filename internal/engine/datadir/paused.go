package datadir

import "github.com/walrill/walrill/internal/engine/format"

const pausedMagic format.Magic = "WALRPAU\n"

const pausedSuffix = ".paused"

// SetPaused records that an operator has paused a consumer, or takes that back.
func (d Dir) SetPaused(consumer string, paused bool) error {
	return d.setOrder(Consumers, consumer+pausedSuffix, pausedMagic, paused)
}

// Paused reports whether an operator has paused a consumer.
func (d Dir) Paused(consumer string) bool { return d.has(Consumers, consumer+pausedSuffix) }

// Halted returns the consumers that are paused or whose online delivery is stopped, sorted.
func (d Dir) Halted() ([]string, error) { return d.Names(Consumers, stopSuffix, pausedSuffix) }
