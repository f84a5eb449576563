package params

// A Kind is how a value is written. The command line's flags use the same words.
type Kind string

// The kinds.
const (
	Text     Kind = "string"
	List     Kind = "list"
	Map      Kind = "map"
	Switch   Kind = "bool"
	Count    Kind = "count"
	Size     Kind = "size"
	Duration Kind = "time"
)

// A Form is what a parameter takes. It is zero if only its reader knows.
type Form struct {
	Kind    Kind
	Choices []string // if there are no others
}

// read is Func for a parameter of a known form.
func (q *Query) read(name string, form Form, set func(value string) error) {
	q.forms[name] = form
	q.Func(name, set)
}

// Forms returns those of the parameters that were asked for.
func (q *Query) Forms() map[string]Form { return q.forms }
