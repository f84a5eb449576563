package main

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/walrill/walrill"
)

// An image is a set of counters as of one position in the log.
type image struct {
	Position walrill.Position
	Counters map[string]int
}

// apply adds a change's amount to its counter, unless the image has it already.
func (m *image) apply(c walrill.Change, at walrill.Position) error {
	amount, err := strconv.Atoi(string(c.After))
	if err == nil && at > m.Position {
		m.Counters[string(c.Key)] += amount
		m.Position = at
	}
	return err
}

// loadImage returns an empty image, and false, if there is no file.
func loadImage(path string) (m image, found bool, err error) {
	m.Counters = map[string]int{}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return m, false, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	return m, true, err
}

// save replaces the file atomically and durably.
func (m *image) save(path string) error {
	f, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(f).Encode(m), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
