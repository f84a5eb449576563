package main

import (
	"fmt"
	"os"
	"syscall"
)

const (
	// serversScript starts the servers, runs a command, and stops them.
	serversScript = "../scripts/test"
	// servedVariable tells the new process not to try again if one is missing.
	servedVariable = "WALRILL_BENCH_SERVED"
)

// restartBesideServers replaces the process with one that has the servers. It
// returns nil, and does nothing, in that process and outside a checkout.
func restartBesideServers() error {
	if _, err := os.Stat(serversScript); err != nil || os.Getenv(servedVariable) != "" {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// The script changes directory, and relative paths among the flags must not.
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	args := append([]string{serversScript, "--", "sh", "-c", `cd "$0" && exec "$@"`, dir, self}, os.Args[1:]...)
	err = syscall.Exec(serversScript, args, append(os.Environ(), servedVariable+"=1"))
	return fmt.Errorf("running %s: %w; --no-servers leaves out the suites that need it", serversScript, err)
}
