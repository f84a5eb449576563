// Package console is how the commands talk to their user.
package console

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/walrill/walrill/internal/base/printable"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
	"github.com/walrill/walrill/internal/cli/progress"
)

// An App is what all commands share.
type App struct {
	Stdout, Stderr io.Writer
	Destinations   endpoint.DestinationKinds

	LogFormat string
	logLevel  string
	level     *slog.LevelVar // that the logger heeds
	LogFlags  *pflag.FlagSet

	// EventsOnStdout keeps progress bars from being drawn among events.
	EventsOnStdout bool
	// The logger and the display are made at their first use, which is after
	// the flags and the config file have been read.
	Logger  func() *slog.Logger
	Display func() *progress.Display
}

func New(stdout, stderr io.Writer) *App {
	a := &App{Stdout: stdout, Stderr: stderr, Destinations: endpoint.Destinations, level: new(slog.LevelVar)}
	a.defineLogFlags()
	a.Display = sync.OnceValue(func() *progress.Display {
		crowded := a.EventsOnStdout && IsTerminal(stdout)
		return progress.New(stderr, IsTerminal(stderr) && a.LogFormat == "text" && !crowded)
	})
	a.Logger = sync.OnceValue(func() *slog.Logger {
		a.ApplyLogLevel()
		options := &slog.HandlerOptions{Level: a.level}
		if a.LogFormat == "json" {
			return slog.New(slog.NewJSONHandler(printable.Writer(a.Display()), options))
		}
		return slog.New(slog.NewTextHandler(printable.Writer(a.Display()), options))
	})
	return a
}

func (a *App) defineLogFlags() {
	a.LogFormat, a.logLevel, a.LogFlags = "text", "info", option.NewSet()
	a.LogFlags.Var(option.Choice(&a.LogFormat, "text", "json"), "log-format", "how to write messages")
	a.LogFlags.Var(option.Choice(&a.logLevel, "debug", "info", "warn", "error"), "log-level", "the least important messages to write")
}

// Fork returns an App with the same logger and flags of its own, which are not set.
func (a *App) Fork() *App {
	fork := *a
	fork.defineLogFlags()
	return &fork
}

// ApplyLogLevel gives the logger the level of this App's flag.
func (a *App) ApplyLogLevel() {
	_ = a.level.UnmarshalText([]byte(a.logLevel)) // the flag admits only valid ones
}

func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

// A UsageError is a mistake in the command line or the config file.
type UsageError struct{ error }

func (u UsageError) Unwrap() error { return u.error }

// Usage marks err as wrong usage. It returns nil for nil.
func Usage(err error) error {
	if err == nil {
		return nil
	}
	return UsageError{err}
}

func Usagef(format string, args ...any) error { return Usage(fmt.Errorf(format, args...)) }

func WriteTable(w io.Writer, table [][]string) error {
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range table {
		for i, cell := range row {
			row[i] = cmp.Or(printable.Line(cell), "-")
		}
		fmt.Fprintln(aligned, strings.Join(row, "\t"))
	}
	return aligned.Flush()
}

func Shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

func ByteCount(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func Count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}
