package walrill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// drainGrace is how long consumers may go on once Run's context has ended or a task has failed.
const drainGrace = 10 * time.Second

// A Task is one of the things that [Engine.Run] runs. [Capturing], [Consuming] and
// [Main] make one, and a live table is one.
type Task interface {
	// Run blocks, and returns as Consume does.
	Run(ctx context.Context, eng *Engine) error
}

// Capturing is a call of Capture, as a Task.
func Capturing(name string, s Source) Task { return capturing{name, s} }

// Consuming is a call of Consume, as a Task.
func Consuming(name string, c Consumer, opts ...ConsumeOption) Task {
	return consuming{name, c, opts}
}

// Main is the program's own work, such as serving requests. It may use the engine for as
// long as it runs, and must return once its context ends. When it returns, Run shuts down.
func Main(work func(ctx context.Context) error) Task { return mainTask(work) }

type capturing struct {
	name   string
	source Source
}

func (t capturing) Run(ctx context.Context, e *Engine) error { return e.Capture(ctx, t.name, t.source) }

type consuming struct {
	name     string
	consumer Consumer
	opts     []ConsumeOption
}

func (t consuming) Run(ctx context.Context, e *Engine) error {
	return e.Consume(ctx, t.name, t.consumer, t.opts...)
}

type mainTask func(context.Context) error

func (t mainTask) Run(ctx context.Context, _ *Engine) error { return t(ctx) }

// Run runs tasks until ctx ends, one of them fails, a [Main] returns or all have. Then it
// shuts down in order:
//
//  1. Each Main has its context ended, and is waited for.
//  2. The sources stop, and appends are refused.
//  3. The consumers handle the rest of the log. After the end of ctx or a failure they
//     have ten seconds for that, and get what is left at their next start.
//  4. The engine is closed, whatever Run returns.
//
// It returns what has failed, the first cause first. The end of ctx is the usual way to
// stop, and is an error only if a Main returns it, as one does that has left its work
// undone. Run closes no consumer or source.
func (e *Engine) Run(ctx context.Context, tasks ...Task) error {
	return e.run(ctx, drainGrace, tasks)
}

func (e *Engine) run(ctx context.Context, grace time.Duration, tasks []Task) error {
	if slices.ContainsFunc(tasks, func(t Task) bool { m, isMain := t.(mainTask); return t == nil || isMain && m == nil }) {
		return errors.Join(fmt.Errorf("%w: a task is nil", ErrInvalidOption), e.Close())
	}
	g := &group{engine: e}
	g.hurried, g.hurry = dismissable(ctx)
	defer g.hurry()
	g.serving, g.stop = dismissable(g.hurried)
	defer g.stop()
	// Shutdown ends these, in its own order.
	background, cancel := dismissable(context.WithoutCancel(ctx))
	defer cancel()

	var enrolled, mains, all sync.WaitGroup
	// The sources go first, since a consumer's masks are held against the tables of all.
	for _, task := range tasks {
		if t, isSource := task.(capturing); isSource {
			all.Go(func() { g.ended(background, t.Run(background, e)) })
			_ = e.sources.Started(g.hurried, t.name) // or else Run is about to end
		}
	}
	// A consumer that is not yet running is not waited for, and so would miss what a short Main appends.
	for _, task := range tasks {
		switch t := task.(type) {
		case mainTask, capturing:
		case consuming:
			enrolled.Add(1)
			done := sync.OnceFunc(enrolled.Done)
			all.Go(func() {
				defer done()
				g.ended(background, e.consume(background, t.name, t.consumer, t.opts, done))
			})
		default:
			all.Go(func() { g.ended(background, t.Run(background, e)) })
		}
	}
	enrolled.Wait()
	for _, task := range tasks {
		if work, isMain := task.(mainTask); isMain {
			mains.Add(1)
			all.Go(func() {
				defer mains.Done()
				defer g.stop()
				g.ended(g.serving, work(g.serving))
			})
		}
	}
	go func() { all.Wait(); g.stop() }()

	<-g.serving.Done()
	mains.Wait()
	err := g.shutDown(grace)
	cancel()
	all.Wait()
	// Shutdown repeats the error of a consumer that gives up meanwhile.
	return errors.Join(append(slices.DeleteFunc(g.failures, func(f error) bool { return errors.Is(err, f) }), err)...)
}

// A group is the tasks of one Run.
type group struct {
	engine *Engine
	// hurried ends with Run's context or at a failure, and serving also when a Main returns.
	hurried, serving context.Context
	hurry, stop      context.CancelFunc

	mu       sync.Mutex
	failures []error
	closing  bool
}

// errDismissed is the cause of a context that Run itself has ended.
var errDismissed = fmt.Errorf("another task has ended: %w", context.Canceled)

func dismissable(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	return ctx, func() { cancel(errDismissed) }
}

// ended takes the result of a task that ran under ctx.
func (g *group) ended(ctx context.Context, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	dismissed := errors.Is(context.Cause(ctx), errDismissed) && errors.Is(err, context.Canceled)
	if err == nil || dismissed || g.closing && errors.Is(err, ErrClosed) {
		return
	}
	g.failures = append(g.failures, err)
	g.hurry()
}

func (g *group) shutDown(grace time.Duration) error {
	g.mu.Lock()
	g.closing = true
	g.mu.Unlock()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-g.hurried.Done():
		case <-ctx.Done():
		}
		select {
		case <-time.After(grace):
			cancel()
		case <-ctx.Done():
		}
	}()
	err := g.engine.Shutdown(ctx)
	if err != nil && ctx.Err() != nil {
		// Without the cancellation in its chain, which a caller would take for that of its own context.
		return fmt.Errorf("the consumers had not handled the whole log after %s, and get the rest at their next start: %s", grace, err.Error())
	}
	return err
}
