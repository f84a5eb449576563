package harness

// Ours is the name under which a case's own contender is listed and picked.
const Ours = "walrill"

// A Suite is the cases of one part of the product, and one table of results.
type Suite struct {
	Name  string // for --suite
	About string // a sentence above the table
	// Needs lists environment variables. Without one the suite is skipped.
	Needs []string
	// Setup runs once, before the first case. What it registers with
	// Run.Cleanup runs after the last.
	Setup func(*Run) error
	Cases []Case
	// Programs are run in a child process by [Run.Command].
	Programs map[string]func(args []string) error
}

// A Case is one job and everyone who does it.
type Case struct {
	Name  string // for --case
	Title string // for the table
	Unit  Unit
	// Needs and Setup are as a Suite's.
	Needs []string
	Setup func(*Run) error

	Ours  Measure
	Peers []Contender
	// Each target is a row of the table. Without one, the case is only reported.
	Targets []Target

	// Isolated gives each measurement a process of its own, so that memory
	// and CPU time are its alone. No Setup runs there: pass on what it made
	// with os.Setenv.
	Isolated bool
	// Headline has --charts draw the case.
	Headline bool
}

// A Contender is a peer's way to do a case's job.
type Contender struct {
	Name    string
	Measure Measure
}

// A Measure does a job once and returns its figure, in the case's unit. It
// checks that the job was done, and returns an error if not.
type Measure func(*Run) (float64, error)

func (c Case) contenders() []Contender {
	if c.Ours == nil {
		return c.Peers
	}
	return append([]Contender{{Ours, c.Ours}}, c.Peers...)
}
