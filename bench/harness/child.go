package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// childVariable holds the job of a child process, which is this program again.
const childVariable = "WALRILL_BENCH_CHILD"

// A job is one of a suite's programs, or one measurement.
type job struct {
	Suite, Program  string
	Case, Contender string
	Dir, ResultFile string
	Quick, Cold     bool
}

func (j job) command(ctx context.Context, args ...string) *exec.Cmd {
	self, err := os.Executable()
	cmd := exec.CommandContext(ctx, self, args...)
	text, jsonErr := json.Marshal(j)
	cmd.Err = errors.Join(cmd.Err, err, jsonErr)
	cmd.Env = append(os.Environ(), childVariable+"="+string(text))
	cmd.Stderr = os.Stderr
	return cmd
}

// Command returns a command that runs one of the suite's Programs. The process
// is killed when the Run's context ends.
func (r *Run) Command(program string, args ...string) *exec.Cmd {
	return job{Suite: r.suite, Program: program}.command(r.ctx, args...)
}

// isolate takes a measurement in a child process.
func (r *Run) isolate(caseName, contender string) (float64, error) {
	j := job{
		Suite: r.suite, Case: caseName, Contender: contender, Quick: r.Quick, Cold: r.cold,
		Dir: r.Dir, ResultFile: filepath.Join(r.Dir, "result"),
	}
	if err := j.command(r.ctx).Run(); err != nil {
		return 0, fmt.Errorf("child process: %w", err)
	}
	text, err := os.ReadFile(j.ResultFile)
	if err != nil {
		return 0, err
	}
	var res result
	if err := json.Unmarshal(text, &res); err != nil {
		return 0, err
	}
	r.notes = res.Notes
	switch {
	case res.Skipped:
		return 0, fmt.Errorf("%w: %s", ErrSkipped, res.Problem)
	case res.Problem != "":
		return 0, errors.New(res.Problem)
	}
	return res.Figure, nil
}

// Child does this process's job if the harness started it, and reports whether
// it did. Call it before reading flags.
func Child(ctx context.Context, suites []Suite) (bool, error) {
	text, ok := os.LookupEnv(childVariable)
	if !ok {
		return false, nil
	}
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return true, fmt.Errorf("%s: %w", childVariable, err)
	}
	if i := slices.IndexFunc(suites, func(s Suite) bool { return s.Name == j.Suite }); i >= 0 {
		return true, j.do(ctx, suites[i])
	}
	return true, fmt.Errorf("there is no suite %q", j.Suite)
}

func (j job) do(ctx context.Context, s Suite) error {
	if program := s.Programs[j.Program]; program != nil {
		return program(os.Args[1:])
	}
	for _, c := range s.Cases {
		for _, who := range c.contenders() {
			if c.Name != j.Case || who.Name != j.Contender {
				continue
			}
			text, err := json.Marshal(Options{Dir: j.Dir, Quick: j.Quick, Cold: j.Cold}.measure(ctx, s.Name, who))
			if err != nil {
				return err
			}
			return os.WriteFile(j.ResultFile, text, 0o600)
		}
	}
	return fmt.Errorf("suite %s has no program or case %q", s.Name, j.Program+j.Case)
}
