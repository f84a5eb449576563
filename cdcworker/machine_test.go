package cdcworker

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/walrill/walrill/metastore"
)

// Each line of a script is the inputs, then the mode that must follow. A
// duration moves the clock, a number is the lag, and the buffer is 1000.
func TestMachine(t *testing.T) {
	for name, c := range map[string]struct {
		role     Role
		overflow Overflow
		script   string
	}{
		"starts caught up": {RoleHost, OverflowFiles, `0 ONLINE; 1000 ONLINE`},
		"starts behind":    {RoleHost, OverflowFiles, `1 BACKGROUND; 251 BACKGROUND; 250 ONLINE`},
		"does not flap": {RoleHost, OverflowFiles, `0 ONLINE; 1001 BACKGROUND; 0 BACKGROUND; 250ms 900 BACKGROUND; 0 ONLINE;
			1001 BACKGROUND; 499ms 0 BACKGROUND; 1ms 0 ONLINE;
			1001 BACKGROUND; 999ms 0 BACKGROUND; 1ms 0 ONLINE;
			2m 1001 BACKGROUND; 250ms 0 ONLINE`},
		"always files":      {RoleHost, OverflowAlwaysFiles, `0 BACKGROUND; 1h 0 BACKGROUND; 0 stopped STOPPED; 0 BACKGROUND`},
		"operator":          {RoleHost, OverflowFiles, `0 stopped STOPPED; 0 ONLINE; 5 stopped STOPPED; 5 BACKGROUND`},
		"ignores a backup":  {RoleHost, OverflowFiles, `0 standby ONLINE; 1001 standby BACKGROUND`},
		"hands over":        {RoleHost, OverflowBackup, `0 standby ONLINE; 1001 standby STOPPED; 1s 900 standby STOPPED; 0 standby ONLINE`},
		"has no backup":     {RoleHost, OverflowBackup, `0 ONLINE; 1001 BACKGROUND; 1001 standby STOPPED`},
		"loses its backup":  {RoleHost, OverflowBackup, `0 standby ONLINE; 1001 standby STOPPED; 1001 BACKGROUND`},
		"backup stands by":  {RoleBackup, OverflowFiles, `0 claimed STOPPED; 0 BACKUP; 9999 BACKUP; 9999 claimed STOPPED; 0 stopped BACKUP`},
		"paused host":       {RoleHost, OverflowBackup, `0 standby ONLINE; 1001 standby paused STOPPED; 5 standby BACKGROUND`},
		"paused backup":     {RoleBackup, OverflowFiles, `0 BACKUP; 0 paused STOPPED; 0 stopped paused STOPPED; 0 BACKUP`},
		"paused follower":   {RoleFollower, OverflowFiles, `0 ACTIVE; 0 paused STOPPED; 0 ACTIVE`},
		"follower is alone": {RoleFollower, OverflowFiles, `0 ACTIVE; 9999 stopped claimed ACTIVE`},
	} {
		m, now := machine{role: c.role, overflow: c.overflow, buffer: 1000, mode: metastore.ModeStopped}, time.Unix(0, 0)
		for i, line := range strings.Split(c.script, ";") {
			words := strings.Fields(line)
			in := inputs{
				stopped: strings.Contains(line, "stopped"), claimed: strings.Contains(line, "claimed"), standby: strings.Contains(line, "standby"),
				paused: strings.Contains(line, "paused"),
			}
			for _, word := range words {
				if lag, err := strconv.ParseInt(word, 10, 64); err == nil {
					in.lag = lag
				} else if d, err := time.ParseDuration(word); err == nil {
					now = now.Add(d)
				}
			}
			in.now = now
			if m = m.step(in); string(m.mode) != words[len(words)-1] {
				t.Errorf("%s, step %d (%s): got %s, because %s", name, i+1, strings.TrimSpace(line), m.mode, m.reason)
				break
			}
		}
	}
}
