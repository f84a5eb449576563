package icebergsink

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/consumertest"
	"github.com/walrill/walrill/internal/testing/simbucket"
	"github.com/walrill/walrill/internal/testing/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A sink that was replaced can commit nothing to a table that its successor has committed to.
func TestContract(t *testing.T) {
	consumertest.Run(t, consumertest.Suite{
		ExactlyOnce: true, Fences: true, KeylessTable: "public.history", Transactions: 25, Rounds: testenv.Rounds(1, 10),
		Open: func(t *testing.T) consumertest.Target {
			r, files := newRig(t, ""), simbucket.New(1)
			r.files = files
			return consumertest.Target{
				Outage: func() (restore func()) {
					files.SetFaults(simbucket.Outage)
					return func() { files.SetFaults(simbucket.Faults{}) }
				},
				New: func() consumer.Consumer { return r.newSink() },
				Rows: func(table string) (rows [][]byte, _ error) {
					found, err := r.scan(table)
					for _, row := range found {
						rows = append(rows, []byte(row))
					}
					return rows, err
				},
			}
		},
	})
}
