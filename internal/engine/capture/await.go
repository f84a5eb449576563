package capture

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/retry"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/sources"
)

// Await is [Hub.Wait] for a source of another process. It waits for one that is not
// running, or that fails.
func Await(ctx context.Context, dir datadir.Dir, name string) (event.Position, error) {
	if err := findPublished(dir, name); err != nil {
		return 0, err
	}
	began := time.Now()
	old, _ := dir.PublishedReached(name) // a damaged one is written anew
	for asked := (time.Time{}); ; {
		// The host may have taken the question and died.
		if time.Since(asked) > time.Second && !dir.Awaited(name) {
			asked = time.Now()
			// Another who asks may take the temporary file along.
			if err := dir.SetAwaited(name, true); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return 0, err
			}
		}
		if err := retry.Sleep(ctx, requestPoll/10); err != nil {
			return 0, err
		}
		switch r, err := dir.PublishedReached(name); {
		case err != nil || r.Time.Equal(old.Time) || r.Time.Before(began):
		case r.HeldBack != "":
			return event.Position(r.Position), fmt.Errorf("%w%s", sources.ErrHeldBack, r.HeldBack)
		default:
			return event.Position(r.Position), nil
		}
	}
}

// answer serves Await until ctx ends.
func (r *runner) answer(ctx context.Context) {
	for dir := r.hub.dir; retry.Sleep(ctx, retry.UntilBeat(requestPoll/2)) == nil; {
		if !dir.Awaited(r.name) || dir.SetAwaited(r.name, false) != nil {
			continue
		}
		reached := datadir.Reached{Time: time.Now().UTC()}
		position, err := r.hub.Wait(ctx, r.name)
		if errors.Is(err, sources.ErrHeldBack) {
			reached.HeldBack, err = strings.TrimPrefix(err.Error(), sources.ErrHeldBack.Error()), nil
		}
		// Who has the answer goes on to look at the status. Without one, it asks again.
		if reached.Position = uint64(position); err == nil && r.hub.Publish() == nil {
			_ = dir.PublishReached(r.name, reached)
		}
	}
}
