package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// onHangup calls reload at each SIGHUP, until stop is called. The SIGHUP of a terminal
// that has closed ends the context instead, so that no process is left running unseen.
func onHangup(ctx context.Context, reload func()) (_ context.Context, stop func()) {
	attended := !signal.Ignored(syscall.SIGHUP) && hasTerminal() // nohup ignores it
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		if attended {
			attend(signals, hasTerminal, reload, cancel)
		}
		for range signals {
			reload()
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
		cancel()
	}
}

// terminalPoll is also the least time that a closed terminal's SIGHUP has to arrive.
const terminalPoll = 5 * time.Second

// attend serves signals until the process has outlived its terminal without one, as
// a job does that its shell has disowned. Any SIGHUP after that is an operator's.
func attend(signals <-chan os.Signal, hasTerminal func() bool, reload, stop func()) {
	tick := time.NewTicker(terminalPoll)
	defer tick.Stop()
	for gone := false; ; {
		select {
		case _, open := <-signals:
			switch {
			case !open:
				return
			case hasTerminal():
				reload()
			default:
				stop()
			}
		case <-tick.C:
			if gone && len(signals) == 0 {
				return
			}
			gone = !hasTerminal()
		}
	}
}

func hasTerminal() bool {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	return err == nil && terminal.Close() == nil
}
