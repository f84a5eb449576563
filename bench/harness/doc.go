// Package harness runs benchmarks that put Walrill beside its peers, and
// prints the results as Markdown.
//
// A [Suite] holds cases. A [Case] is one job, done by each [Contender] in turn
// and judged by its targets:
//
//	func copySuite() harness.Suite {
//		return harness.Suite{
//			Name:  "copy",
//			Needs: []string{"WALRILL_TEST_POSTGRES_URL"},
//			Cases: []harness.Case{{
//				Name:    "snapshot",
//				Title:   "Snapshot of one table",
//				Unit:    harness.Rate("rows"),
//				Ours:    func(r *harness.Run) (float64, error) { return snapshot(r, r.Size(10_000, 1_000_000)) },
//				Peers:   []harness.Contender{{Name: "COPY", Measure: bareCopy}},
//				Targets: []harness.Target{harness.Times(0.5)},
//			}},
//		}
//	}
//
// Building a Suite does no work: every suite is built on every run, and again
// in each child process.
package harness
