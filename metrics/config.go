package metrics

import (
	"cmp"

	"github.com/walrill/walrill"
)

// collectConfigs adds up the processes of one kind, since a pid would make a new
// series of each start.
func collectConfigs(m scope, configs []walrill.ConfigStats) {
	sums := map[string]walrill.ConfigStats{}
	for _, c := range configs {
		sum := sums[c.Process]
		sums[c.Process] = walrill.ConfigStats{Reloads: sum.Reloads + c.Reloads, Refusals: sum.Refusals + c.Refusals, Error: cmp.Or(sum.Error, c.Error)}
	}
	for process, sum := range sums {
		m := m.with("process", process)
		const help = "Reloads of the config file, by outcome."
		m.with("outcome", "applied").counter("reloads_total", help, sum.Reloads)
		m.with("outcome", "refused").counter("reloads_total", help, sum.Refusals)
		m.flag("reload_failing", "Whether the last reload of the config file was refused.", sum.Error != "")
	}
}
