package walrill

import (
	"time"

	"github.com/walrill/walrill/internal/engine/datadir"
)

// ConfigStats describes the config file of a walrill command that is running on
// the directory, and what came of reloading it.
type ConfigStats struct {
	Process string `json:"process"` // "host", "backup" or "follower"
	PID     int    `json:"pid"`
	Path    string `json:"path"`

	Reloads  uint64 `json:"reloads"`  // that were applied
	Refusals uint64 `json:"refusals"` // reloads that changed nothing
	// ReloadTime is that of the last reload, and Error why it was refused.
	ReloadTime time.Time `json:"reload_time,omitzero"`
	Error      string    `json:"error,omitempty"`
}

func newConfigStats(dir datadir.Dir) (all []ConfigStats) {
	for _, p := range dir.Processes() {
		if p.Config != "" {
			all = append(all, ConfigStats{p.Role, p.PID, p.Config, p.Reloads, p.Refusals, p.ReloadTime, p.Refusal})
		}
	}
	return all
}
