package option

import "github.com/spf13/pflag"

// A Heading is a part of a long command's help.
type Heading string

const (
	First    Heading = "To begin with"
	Own      Heading = "This command's own" // for a flag that was given no other
	Naming   Heading = "Names and formats"
	Filters  Heading = "Filters"
	Changes  Heading = "Hiding and changing columns and tables"
	Delivery Heading = "Delivery"
	Failures Heading = "Failures"
	Process  Heading = "The process"
	Storage  Heading = "The data directory"
	Archive  Heading = "The archive"
)

// Headings returns them all, in the help's order.
func Headings() []Heading {
	return []Heading{First, Own, Naming, Filters, Changes, Delivery, Failures, Process, Storage, Archive}
}

const headingKey = "heading"

// Put lists the named flags under h.
func (h Heading) Put(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		if err := flags.SetAnnotation(name, headingKey, []string{string(h)}); err != nil {
			panic(err) // every command's start would find it
		}
	}
}

// Gather lists under h all the flags so far that have no heading.
func (h Heading) Gather(flags *pflag.FlagSet) {
	flags.VisitAll(func(f *pflag.Flag) {
		if HeadingOf(f) == Own {
			h.Put(flags, f.Name)
		}
	})
}

// HeadingOf returns the heading that f is listed under.
func HeadingOf(f *pflag.Flag) Heading {
	if given := f.Annotations[headingKey]; len(given) > 0 {
		return Heading(given[0])
	}
	return Own
}
