package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	if isChild, err := Child(context.Background(), []Suite{childSuite()}); isChild {
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

func figures(values ...float64) Measure {
	return func(*Run) (float64, error) {
		v := values[0]
		values = values[1:]
		return v, nil
	}
}

func report(t *testing.T, o Options, s Suite, wantErr bool, want ...string) {
	t.Helper()
	var out strings.Builder
	o.Out, o.Progress, o.Dir = &out, io.Discard, t.TempDir()
	if err := o.Run(t.Context(), []Suite{s}); (err != nil) != wantErr {
		t.Errorf("Run returned %v", err)
	}
	for _, text := range want {
		if !strings.Contains(out.String(), text) {
			t.Errorf("no %q in:\n%s", text, &out)
		}
	}
	if left, _ := os.ReadDir(o.Dir); len(left) > 0 {
		t.Errorf("%v was left behind", left)
	}
}

func TestVerdicts(t *testing.T) {
	broken := func(*Run) (float64, error) { return 0, errors.New("broken") }
	charts := t.TempDir()
	report(t, Options{Charts: charts}, Suite{Name: "s", Cases: []Case{{
		Name: "rate", Unit: Rate("rows"), Ours: figures(2000), Headline: true,
		Peers:   []Contender{{"slow", figures(100)}, {"fast", figures(1000)}},
		Targets: []Target{Times(2), Times(3), Times(3, "slow"), Times(4).OrLimit(1500)},
	}, {
		Name: "lag", Unit: Seconds(), Ours: figures(0.001),
		Peers:   []Contender{{"slow", figures(1)}, {"fast", figures(0.002)}},
		Targets: []Target{Times(0.2), Limit(0.001)},
	}, {
		Name: "alone", Unit: Rate("rows"), Ours: figures(9),
		Peers: []Contender{{"slow", figures(1)}, {"fast", broken}}, Targets: []Target{Times(2)},
	}}}, true,
		"| rate | 2 k rows/s | 1 k rows/s (fast) | 2× | ≥ 2× | met |",
		"| ≥ 3× | **missed** |",
		"(slow) | 20× | ≥ 3× | met |",
		"| ≥ 4× or 1.5 k rows/s | met |",
		"| lag | 1ms | 2ms (fast) | 0.5× | ≤ 0.2× | **missed** |",
		"| ≤ 1ms | met |",
		"| 9× | ≥ 2× | peers not run |")
	if svg, err := os.ReadFile(filepath.Join(charts, "s-rate.svg")); !strings.Contains(string(svg), "2 k rows/s") {
		t.Errorf("the chart lacks our figure: %v", err)
	}
}

func TestRepeatReportsTheMedian(t *testing.T) {
	s := Suite{Name: "s", Cases: []Case{{Name: "c", Unit: Rate("rows"), Ours: figures(9, 1, 2)}}}
	report(t, Options{Repeat: 3}, s, false, "| 2 rows/s | from 1 rows/s to 9 rows/s |")
}

func TestMissingServerSkips(t *testing.T) {
	s := Suite{Name: "s", Needs: []string{"WALRILL_TEST_NOTHING_URL"}, Cases: []Case{{Name: "c", Ours: figures()}}}
	report(t, Options{}, s, false, "skipped: WALRILL_TEST_NOTHING_URL is not set")
	report(t, Options{Cases: []string{"other"}}, s, true)
}

func childSuite() Suite {
	return Suite{
		Name:     "child",
		Programs: map[string]func([]string) error{"echo": func(args []string) error { _, err := fmt.Print(args[0]); return err }},
		Cases: []Case{{Name: "c", Unit: Bytes(), Isolated: true, Ours: func(r *Run) (float64, error) {
			out, err := r.Command("echo", "hello").Output()
			r.Notef("%s under %d", out, os.Getppid())
			return float64(PeakRSS()), err
		}}},
	}
}

func TestChildProcesses(t *testing.T) {
	report(t, Options{}, childSuite(), false, fmt.Sprintf("MiB | hello under %d |", os.Getpid()))
}
