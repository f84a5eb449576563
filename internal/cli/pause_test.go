package cli

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/walrill/walrill"
)

func TestPauseAndResume(t *testing.T) {
	s := newSandbox(t)
	const consumers = "a: 'file:a', b: 'file:b'"
	host := s.serving("run", counterConfig(3, consumers))
	s.awaitRows("a", 3)
	s.serving("backup", counterConfig(3, consumers))
	s.fails(1, "consumer pause --dir ~/d --name aa", `did you mean "a"`)
	s.fails(0, "consumer pause --dir ~/d --name a", "is paused")
	if c := s.consumer("a"); c.Mode != walrill.ModeStopped || !c.Paused {
		t.Fatalf("the command has not waited: %+v", c)
	}

	host.signal(syscall.SIGTERM).exits(0)
	s.awaitMode("b", walrill.ModeBackup)
	s.serving("run", counterConfig(5, consumers))
	s.awaitRows("b", 5)
	s.fails(1, "consumer remove --dir ~/d --name a", "send SIGHUP")
	s.fails(0, "consumer restart --dir ~/d --name a", "stays paused")
	s.fails(0, "online start --dir ~/d --name a", "is paused")
	status, _ := s.run(0, "status --dir ~/d")
	s.contains(status, "consumer a: an operator has paused it")
	s.holdsRows(s.read("a"), 1, 3)

	s.fails(0, "consumer resume --dir ~/d --name a", "is being delivered")
	s.holdsRows(s.read("a"), 1, 5)
	s.fails(0, "consumer resume --dir ~/d --name a", "is not paused")
}

func TestAPausedConsumerFailsOnce(t *testing.T) {
	s := newSandbox(t)
	const run = "run --once --retry-for 200ms --dir ~/d --name a --to file:~/a --from counter://h/db?rows="
	s.fails(0, "run --once --dir ~/d --name a --to file:~/a --from counter://h/db?rows=1")
	s.fails(0, "consumer pause --dir ~/d --name a")
	s.fails(1, run+"2", "an operator has paused it")
	s.fails(1, "consumer restart --dir ~/d --name a", "no walrill run, backup or follow has")
	s.fails(0, "consumer resume --dir ~/d --name a", "no process runs it now")
}

func TestAFailedConsumerIsRestartedAlone(t *testing.T) {
	s := newSandbox(t)
	s.run(0, "run --once --dir ~/other --from counter://h/db?rows=1 --name x --to file:~/a")
	s.run(0, "run --once --dir ~/other --name y --to file:~/c")
	host := s.serving("run", counterConfig(3, "a: 'file:a', b: 'file:b', c: 'file:c'"))
	host.says("stopped for good.*consumer=a")
	host.says("stopped for good.*consumer=c")
	s.awaitRows("b", 3)
	s.fails(1, "consumer restart --dir ~/d --name a", "but fails", "was fed from log")

	for _, file := range []string{"a", "c"} {
		if err := os.Remove(s.path(file)); err != nil {
			t.Fatal(err)
		}
	}
	s.fails(0, "consumer restart --dir ~/d --name a", "is being delivered")
	s.awaitRows("a", 3)
	s.contains(host.hangUp(), `restarted="consumer c"`)
	s.awaitRows("c", 3)
	if records := s.consumer("b").Records; len(records) != 1 {
		t.Errorf("another consumer was disturbed: %+v", records)
	}
	host.signal(syscall.SIGTERM).exits(0) // the failures are in the past
}

func TestAPauseEndsACallThatHangs(t *testing.T) {
	s := newSandbox(t)
	host := s.serving("run", "drain_timeout: 1h\n"+counterConfig(1, "a: 'broken://hang'"))
	s.await("the call hangs", func() bool { return s.consumer("a").BusySeconds > 0 })
	host.takes("drain_timeout: 1s\n" + counterConfig(1, "a: 'broken://hang'"))
	s.fails(1, "consumer pause --dir ~/d --name a --timeout 1ms", "marked as paused", "--timeout")
	if _, stderr := s.run(0, "consumer pause --dir ~/d --name a"); !strings.Contains(stderr, "is paused") || s.consumer("a").Mode != walrill.ModeStopped {
		t.Errorf("%s%+v", stderr, s.consumer("a"))
	}
}
