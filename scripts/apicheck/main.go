// Command apicheck holds Walrill's Go API to its record. Run it as scripts/api.
//
// The record is an outline of the API in Go: declarations with empty bodies.
// Unlike apidiff's own export data it can be reviewed as a diff, and any later
// Go can read it. Both the record and today's outline are type-checked, and
// apidiff judges the difference.
//
// It is a module of its own so that no user of Walrill requires apidiff.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/exp/apidiff"
)

const usage = "usage: scripts/api check [-exact] | record [-force]"

func main() {
	for _, m := range []struct{ dir, record string }{{"../..", "api.txt"}, {"../../lake", "lake.txt"}} {
		if err := run(m.dir, m.record, os.Args[1:], os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}

// run compares the module in dir with the record at path, or writes that record.
func run(dir, path string, args []string, out io.Writer) error {
	if len(args) == 0 {
		return errors.New(usage)
	}
	var exact, force bool
	flags := flag.NewFlagSet(args[0], flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	switch args[0] {
	case "check":
		flags.BoolVar(&exact, "exact", false, "")
	case "record":
		flags.BoolVar(&force, "force", false, "")
	default:
		return errors.New(usage)
	}
	if flags.Parse(args[1:]) != nil || flags.NArg() > 0 {
		return errors.New(usage)
	}

	m, err := load(dir)
	if err != nil {
		return err
	}
	today := outline(m)
	current, err := m.typeCheck(today)
	if err != nil {
		return fmt.Errorf("the outline of the API is not valid Go, which is a bug in apicheck: %w", err)
	}
	var added []string
	if !force {
		if added, err = compare(m, path, current); err != nil {
			return err
		}
	}
	switch {
	case args[0] == "record":
		return os.WriteFile(path, today, 0o666)
	case len(added) == 0:
		return nil
	}
	unrecorded := "these additions are not promised until you run scripts/api record:" + indent(added)
	if exact {
		return errors.New(unrecorded)
	}
	_, err = fmt.Fprintln(out, unrecorded)
	return err
}

// compare returns the compatible changes since the record. Any other is an error.
func compare(m *module, path string, current *apidiff.Module) (added []string, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	recorded, err := m.typeCheck(text)
	if err != nil {
		return nil, fmt.Errorf("the recorded API no longer compiles; did it use a package that is gone? %w", err)
	}
	var broken []string
	for _, change := range apidiff.ModuleChanges(recorded, current).Changes {
		if change.Compatible {
			added = append(added, change.Message)
		} else {
			broken = append(broken, change.Message)
		}
	}
	if len(broken) > 0 {
		return nil, fmt.Errorf("these changes break the Go API:%s\nundo them, or if no release is affected, run scripts/api record -force", indent(broken))
	}
	return added, nil
}

func indent(lines []string) string { return "\n  " + strings.Join(lines, "\n  ") }
