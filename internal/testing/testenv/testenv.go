// Package testenv tells tests which servers they have and how long to run.
//
// scripts/test sets, for each of COUCHDB, POSTGRES, MYSQL, MARIADB, KAFKA and
// SEAWEEDFS:
//
//	WALRILL_TEST_<NAME>_URL     a running server that all packages share
//	WALRILL_TEST_<NAME>_PREFIX  where it is installed, for tests that start their own
//
// For PGBOUNCER it sets only the second. WALRILL_TEST_JAVA is the launcher of a
// JDK, for [Java].
package testenv

import (
	"flag"
	"os"
	"testing"
)

var long = flag.Bool("long", os.Getenv("WALRILL_TEST_LONG") != "", "run the fault tests at full length")

// Require returns the environment variable name. If that is unset it skips
// the test, or fails it where CI=true.
func Require(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		if os.Getenv("CI") == "true" {
			t.Fatalf("%s is not set, and CI may not skip a server's tests; run scripts/test", name)
		}
		t.Skipf("%s is not set; scripts/test installs and starts the servers", name)
	}
	return value
}

// Rounds returns full with the flag -long or with WALRILL_TEST_LONG set, and
// otherwise short.
func Rounds(short, full int) int {
	if *long {
		return full
	}
	return short
}

// RequireLong skips the test unless [Rounds] would be full.
func RequireLong(t testing.TB) {
	t.Helper()
	if !*long {
		t.Skip("this runs only with -long")
	}
}
