package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/walrill/walrill/sources"
)

const (
	// serverPatience is how long Vet waits for a server, and patternPatience for a
	// check of patterns, which may read the whole log.
	serverPatience  = 30 * time.Second
	patternPatience = 5 * time.Minute

	maxVetted = 16 // at a time
)

// Vet makes those checks of the fresh sources and consumers that disturb nothing
// which is running: their servers' set-up, and their patterns. The pipeline is open.
func (p *Pipeline) Vet(ctx context.Context, fresh func(*Spec) bool) error {
	ctx, stats := p.WithKnownExclusions(ctx), DirStats(p.Dir)()
	var checks []func() error
	for _, s := range p.Sources {
		if _, known := FindSourceStats(stats, s.Name); fresh(&s.Spec) {
			checks = append(checks, func() error { return s.Blame(s.vet(ctx, known)) })
		}
	}
	otherSources := len(checks) > 0
	for _, c := range p.Consumers {
		// A paused consumer's destination may well be away.
		if now, _ := FindConsumerStats(stats, c.Name); fresh(&c.Spec) && !now.Paused {
			checks = append(checks, func() error { return c.Blame(c.vet(ctx)) })
		}
		if fresh(&c.Spec) || otherSources {
			checks = append(checks, func() error { return c.Blame(p.vetPatterns(ctx, c)) })
		}
	}
	errs := make([]error, len(checks))
	var group errgroup.Group
	group.SetLimit(maxVetted)
	for i, check := range checks {
		group.Go(func() error { errs[i] = check(); return nil })
	}
	return errors.Join(append(errs, group.Wait())...)
}

// vet asks less of a source that has run before, which goes on past a table that
// it cannot capture. That must not keep it from a new password.
func (s *Source) vet(ctx context.Context, known bool) error {
	report, err := askServer(ctx, s.Source, s.Bare)
	if err != nil || known {
		return err
	}
	return report.Err()
}

func (c *Consumer) vet(ctx context.Context) error {
	report, err := askServer(ctx, c.Opened[0])
	return errors.Join(err, report.Err())
}

// askServer has the first of subjects that can do so check its server.
func askServer[T any](ctx context.Context, subjects ...T) (sources.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, serverPatience)
	defer cancel()
	for _, subject := range subjects {
		if checker, ok := any(subject).(sources.Checker); ok {
			return checker.Check(ctx)
		}
	}
	return sources.Report{}, nil
}

func (p *Pipeline) vetPatterns(ctx context.Context, c *Consumer) error {
	if p.awaitsFiles() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patternPatience)
	defer cancel()
	check := p.NewPatternCheck(c)
	problems, err := check.run(ctx)
	if err != nil {
		return fmt.Errorf("its patterns cannot be checked: %w", err)
	}
	c.matched = check.known.List()
	return errors.Join(slices.Concat(problems, []error{p.checkOnlySources(c)})...)
}
