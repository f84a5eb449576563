package runner

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/cdcworker"
	"github.com/walrill/walrill/internal/cli/pipeline"
)

// beside is the post of a process other than the host.
type beside struct {
	*Runner
	deliver func(ctx context.Context, dir, name string, c walrill.Consumer, options ...walrill.ConsumeOption) error
}

// Backup stands by for the consumers, until ctx ends or none is left.
func (r *Runner) Backup(ctx context.Context) error {
	return r.runBeside(ctx, cdcworker.RoleBackup, beside{r, walrill.Backup})
}

// Follow delivers the consumers, until ctx ends or none is left.
func (r *Runner) Follow(ctx context.Context) error {
	if r.FromArchive {
		r.remote = newRemote(r)
		return r.runBeside(ctx, cdcworker.RoleFollower, r.remote)
	}
	return r.runBeside(ctx, cdcworker.RoleFollower, beside{r, walrill.Follow})
}

func (r *Runner) runBeside(ctx context.Context, role cdcworker.Role, at post) error {
	server, err := r.bind()
	if err != nil {
		return err
	}
	defer server.close()
	if r.FromArchive {
		server.serve(at.stats)
	} else {
		server.serve(pipeline.DirStatsWithTables(r.Dir))
	}

	s := r.newSupervisor(ctx, ctx, role, at)
	defer s.leave()
	from := slog.String("dir", r.Dir)
	if r.FromArchive {
		from = slog.String("archive", r.Options.Archive.Bucket.String())
	}
	for _, c := range r.Consumers {
		// A default name that differs from the host's would otherwise go unseen.
		r.Logger().Info("starting", "consumer", c.Name, from)
	}
	s.start(s.tasks(r.Pipeline), roleConsumer)
	defer r.watch(at.stats)()
	s.supervise()
	r.jobs().wait(context.Background())
	return r.jobs().err()
}

func (b beside) stats() walrill.Stats { return pipeline.DirStats(b.Dir)() }

func (b beside) consume(ctx context.Context, p *pipeline.Pipeline, c *pipeline.Consumer) error {
	options, err := c.ConsumeOptions(dirTimeline(b.Dir), p.Patience(c.RetryFor))
	if err != nil {
		return err
	}
	options = append(options, walrill.WithLogger(b.Logger()))
	toEnd := b.Once && !c.Until.Given()
	if toEnd {
		options = append(options, walrill.UntilEnd())
	}
	err = b.deliver(ctx, b.Dir, c.Name, c.Wrapped, options...)
	for round := 0; (err == nil || errors.Is(err, walrill.ErrRefillPending)) && toEnd && round < maxRounds && b.awaitRefill(ctx, c.Name); round++ {
		err = b.deliver(ctx, b.Dir, c.Name, c.Wrapped, options...)
	}
	if b.Once && errors.Is(err, context.Canceled) {
		return ErrInterrupted
	}
	return err
}

func (beside) capture(context.Context, *pipeline.Source) error { return errors.ErrUnsupported }

func (b beside) removeConsumer(name string) error {
	dir, err := walrill.OpenDir(b.Dir)
	if err != nil {
		return err
	}
	return dir.RemoveConsumer(name)
}

func (beside) wait(ctx context.Context, all jobs) { all.wait(ctx) }

// A dirTimeline opens its directory only if a time has to be looked up.
type dirTimeline string

func (d dirTimeline) PositionAt(t time.Time) (walrill.Position, error) {
	dir, err := walrill.OpenDir(string(d))
	if err != nil {
		return 0, err
	}
	return dir.PositionAt(t)
}
