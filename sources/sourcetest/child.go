package sourcetest

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/walrill/walrill/sources"
)

// A child gets its life as JSON in this variable. Each line on its standard
// input is a command. It answers on descriptor 3, where the source's own
// output cannot get in the way.
const (
	lifeVariable = "WALRILL_SOURCETEST_LIFE"

	catchUpCommand = "catch up"
	dieCommand     = "die"
	caughtUpAnswer = "caught up"
	dyingAnswer    = "dying in "
)

// Child must be the first call in TestMain of a package whose suite sets
// Kill. In a process that the suite started it runs the source and never
// returns. In any other it does nothing.
func Child(newSource func(url string) sources.Source) {
	spec := os.Getenv(lifeVariable)
	if spec == "" {
		return
	}
	answers := os.NewFile(3, "answers")
	_, _ = fmt.Fprintln(answers, runChild(spec, newSource, answers))
	os.Exit(1)
}

func runChild(spec string, newSource func(string) sources.Source, answers io.Writer) error {
	var l life
	if err := json.Unmarshal([]byte(spec), &l); err != nil {
		return err
	}
	die := func(phase sources.Phase) {
		_, _ = fmt.Fprintln(answers, dyingAnswer+string(phase))
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
	h, err := startLocal(l, newSource(l.URL), os.Stderr, die)
	if err != nil {
		return err
	}
	// Commands are read all the time, so that a child never outlives its test.
	go func() {
		for commands := bufio.NewScanner(os.Stdin); commands.Scan() && commands.Text() == catchUpCommand; {
			go func() {
				if err := h.catchUp(context.Background()); err != nil {
					h.end(err)
					return
				}
				_, _ = fmt.Fprintln(answers, caughtUpAnswer)
			}()
		}
		die(h.lastPhase())
	}()
	<-h.alive.Done()
	return context.Cause(h.alive)
}

// A childHost is an engine in a new process of the test binary.
type childHost struct {
	cmd      *exec.Cmd
	commands io.Writer
	caughtUp chan struct{}

	gone  chan struct{} // closed once the fields below are set
	phase sources.Phase
	err   error // errDead if it ended as it should
}

func startChild(ctx context.Context, l life, logs io.Writer) (*childHost, error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	spec, err := json.Marshal(l)
	if err != nil {
		return nil, err
	}
	answers, childEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childEnd.Close()
	h := &childHost{cmd: exec.CommandContext(ctx, binary, "-test.run=^$"), caughtUp: make(chan struct{}, 1), gone: make(chan struct{})}
	h.cmd.Env = append(os.Environ(), lifeVariable+"="+string(spec), "GORACE=halt_on_error=1")
	h.cmd.Stdout, h.cmd.Stderr, h.cmd.ExtraFiles = logs, logs, []*os.File{childEnd}
	if h.commands, err = h.cmd.StdinPipe(); err == nil {
		err = h.cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, answers.Close())
	}
	go h.listen(answers)
	return h, nil
}

func (h *childHost) listen(answers io.ReadCloser) {
	defer close(h.gone)
	defer answers.Close()
	for lines := bufio.NewScanner(answers); lines.Scan(); {
		if phase, dying := strings.CutPrefix(lines.Text(), dyingAnswer); dying {
			h.phase = sources.Phase(phase)
		} else if lines.Text() == caughtUpAnswer {
			h.caughtUp <- struct{}{}
		} else {
			h.err = errors.Join(h.err, errors.New(lines.Text()))
		}
	}
	switch exit := h.cmd.Wait(); {
	case h.err != nil:
	case exit == nil:
		h.err = errors.New("with Suite.Kill, TestMain must call sourcetest.Child first")
	case h.phase == "":
		h.err = fmt.Errorf("the host's process failed: %w", exit)
	default:
		h.err = errDead
	}
}

func (h *childHost) catchUp(ctx context.Context) error {
	_, _ = fmt.Fprintln(h.commands, catchUpCommand) // fails only if it is gone
	select {
	case <-h.caughtUp:
		return nil
	case <-h.gone:
		return h.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (h *childHost) kill() (sources.Phase, error) {
	_, _ = fmt.Fprintln(h.commands, dieCommand)
	if <-h.gone; !errors.Is(h.err, errDead) {
		return h.phase, h.err
	}
	return h.phase, nil
}
