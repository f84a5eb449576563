package bucket

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// ErrUnconditional means that a store let a second writer create a name that
// was taken. It is an [ErrRefused].
var ErrUnconditional = fmt.Errorf("%w to honour conditional writes", ErrRefused)

// Some stores pass one request at a time and fail under a race. Others queue
// the writers of one name on a slow lock, so the races are small.
const races, racers = 3, 2

// Probe tries whether only one writer can create a name, in turn and in a race.
// It makes fifteen requests below "probe/", and deletes what it made. Any
// error but an [ErrRefused] leaves the question open.
func Probe(ctx context.Context, b Bucket) error {
	errs := make([]error, races)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = race(ctx, b, "probe/"+rand.Text()) })
	}
	wg.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, ErrUnconditional) }); i >= 0 {
		return fmt.Errorf("%s: %w, so two writers could overwrite each other; use a store that supports If-None-Match on PUT", b, errs[i])
	}
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// race lets several writers create name at once, and then one more.
func race(ctx context.Context, b Bucket, name string) error {
	defer b.Delete(ctx, name) //nolint:errcheck // what stays behind harms nobody
	results := make([]error, racers+1)
	create := func(writer int) {
		content := strings.NewReader(strconv.Itoa(writer))
		results[writer] = b.Create(ctx, name, io.NewSectionReader(content, 0, content.Size()))
	}
	var wg sync.WaitGroup
	for writer := range racers {
		wg.Go(func() { create(writer) })
	}
	wg.Wait()
	// A store may answer some racers with a conflict, which is no verdict.
	if !slices.ContainsFunc(results[:racers], answered) {
		return results[0]
	}
	if create(racers); !answered(results[racers]) {
		return results[racers]
	}

	r, _, err := b.Get(ctx, name, 0, -1)
	if err != nil {
		return err
	}
	defer r.Close()
	held, err := io.ReadAll(io.LimitReader(r, 16))
	if err != nil {
		return err
	}
	for writer, err := range results {
		stands := string(held) == strconv.Itoa(writer)
		if err == nil && !stands || writer == racers && stands {
			return ErrUnconditional
		}
	}
	return nil
}

func answered(err error) bool { return err == nil || errors.Is(err, ErrExists) }
