package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// onHangup calls reload at each SIGHUP, until stop is called. The SIGHUP of a terminal
// that has closed ends the context instead, so that no process is left running unseen.
func onHangup(ctx context.Context, reload func()) (_ context.Context, stop func()) {
	attended := !signal.Ignored(syscall.SIGHUP) && hasTerminal() // nohup ignores it
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		for range signals {
			if attended && !hasTerminal() {
				cancel()
			} else {
				reload()
			}
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
		cancel()
	}
}

func hasTerminal() bool {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	return err == nil && terminal.Close() == nil
}
