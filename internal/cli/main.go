package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/walrill/walrill/internal/cli/endpoint"
)

// echoTime is how soon a repeated signal is taken for the same one.
const echoTime = 200 * time.Millisecond

// Main runs the process's command line, and returns its exit status.
// It takes more destinations than those of every build, if it is given any.
func Main(more ...endpoint.DestinationKind) int {
	return execute(untilSignal(), os.Args[1:], os.Stdout, os.Stderr, more...)
}

// untilSignal returns a context that ends at the first SIGINT or SIGTERM. The
// second ends the process, which is as safe as any crash.
func untilSignal() context.Context {
	// A closed pipe then fails the write, and cursors are still saved.
	signal.Ignore(syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		first := <-signals
		cancel()
		awaitSecond(signals, first)
		fmt.Fprintln(os.Stderr, "walrill: second signal; leaving at once")
		os.Exit(exitFailure)
	}()
	return ctx
}

// awaitSecond passes over an echo of the first signal: timeout(1) sends its
// signal to the process, and then to the process's group.
func awaitSecond(signals <-chan os.Signal, first os.Signal) {
	start := time.Now()
	for s := range signals {
		if s != first || time.Since(start) > echoTime {
			return
		}
	}
}
