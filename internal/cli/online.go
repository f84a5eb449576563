package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/pipeline"
)

func newOnline(a *console.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "online",
		GroupID: groupManage,
		Short:   "Move a consumer's delivery out of the host, and back",
		Example: `  walrill online stop --dir data --name search
  walrill online start --dir data --name search`,
	}
	cmd.AddCommand(
		onConsumer(a, &cobra.Command{
			Use:   "stop",
			Short: "Have the host stop delivering a consumer",
			Long: `Stop has the host let go of a consumer after the batch in flight. A backup process
takes over if there is one; otherwise its events wait in the log. The stop
holds across restarts, until walrill online start. To have nobody deliver, use
walrill consumer pause.`,
			Example: "  walrill online stop --dir data --name search",
		}, new(false), func(dir *walrill.Dir, name string) (string, error) {
			return "is left to a backup process, until walrill online start", dir.StopOnline(name)
		}),
		onConsumer(a, &cobra.Command{
			Use:   "start",
			Short: "Have the host deliver a consumer again",
			Long: `Start takes an operator's stop back, and waits until the host delivers the
consumer. If a host is running and does not, it says why and exits 1.`,
			Example: "  walrill online start --dir data --name search",
		}, new(false), startOnline),
	)
	return cmd
}

// How long a host is given to show that it runs a consumer, and to take it over.
const (
	hostedPatience   = 2 * time.Second
	takeoverPatience = 30 * time.Second
)

// startOnline lifts the stop, and says what came of that.
func startOnline(dir *walrill.Dir, name string) (string, error) {
	if err := dir.StartOnline(name); err != nil {
		return "", err
	}
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		stats, err := dir.Stats()
		if err != nil {
			return "", err
		}
		var why string
		switch c, _ := pipeline.FindConsumerStats(stats, name); {
		case c.Paused:
			return "is no longer stopped, but is paused until walrill consumer resume", nil
		case !stats.HostAlive:
			return "is no longer stopped, but no host is running: the next one delivers it", nil
		case c.Mode == walrill.ModeOnline || c.Mode == walrill.ModeBackground:
			return "is delivered by the host", nil
		case !c.Hosted && time.Since(began) > hostedPatience && c.Error != "":
			why = "it has stopped on an error; fix the cause and run walrill consumer restart: " + c.Error
		case !c.Hosted && time.Since(began) > hostedPatience:
			why = "the host does not run it; restart the host with this consumer"
		case c.Hosted && c.Mode == walrill.ModeActive:
			why = "a follower has it; stop that process"
		case time.Since(began) > takeoverPatience:
			why = "a backup process still has it, and " + cmp.Or(c.Error, "has yet to finish its batch or to catch up") + "; the host takes over after that"
		default:
			continue
		}
		return "", fmt.Errorf("the stop of consumer %q is lifted, but the host does not deliver it: %s", name, why)
	}
}
