// Bench measures Walrill beside its peers and prints the results as Markdown.
//
//	go -C bench run . [--quick] [--suite NAME] [--case NAME] [--contender NAME]
//
// It starts the servers that the chosen suites need, as scripts/test does.
// To add a suite, write a file that builds a [harness.Suite] and list it in
// suites.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/walrill/walrill/bench/harness"
)

func main() {
	if err := benchMain(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func benchMain() (err error) {
	if isChild, err := harness.Child(context.Background(), suites()); isChild {
		return err
	}
	o := harness.Options{Out: os.Stdout, Progress: os.Stderr}
	pflag.StringSliceVar(&o.Suites, "suite", nil, "run only these suites (names or * patterns)")
	pflag.StringSliceVar(&o.Cases, "case", nil, "run only these cases")
	pflag.StringSliceVar(&o.Contenders, "contender", nil, "run only these contenders; ours is "+harness.Ours)
	pflag.BoolVar(&o.Quick, "quick", false, "use small sizes")
	pflag.BoolVar(&o.Cold, "cold", false, "do not touch and free memory before a one-second run")
	pflag.IntVar(&o.Repeat, "repeat", 1, "report the median of so many runs")
	pflag.StringVar(&o.Dir, "dir", "", "put data in this `directory`, on the disk to test (default: the temporary one)")
	pflag.StringVar(&o.Charts, "charts", "charts", "write SVG charts of the headline cases to this `directory`")
	noServers := pflag.Bool("no-servers", false, "start no server, and skip the suites that lack theirs")
	profile := pflag.String("cpuprofile", "", "write a CPU profile to this `file`; all cases then run in one process")
	list := pflag.Bool("list", false, "list the suites, cases and contenders")
	pflag.Parse()
	switch {
	case pflag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; pick what to run with --suite and --case", pflag.Arg(0))
	case o.Repeat < 1:
		return errors.New("--repeat must be 1 or more")
	case *list:
		o.List(suites())
		return nil
	case !*noServers && o.Lacks(suites()):
		if err := restartBesideServers(); err != nil {
			return err
		}
	}

	if *profile != "" {
		o.InProcess = true
		f, createErr := os.Create(*profile)
		if createErr != nil {
			return createErr
		}
		defer func() { err = errors.Join(err, f.Close()) }()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second interrupt does not wait for the cleanup
	return o.Run(ctx, suites())
}
