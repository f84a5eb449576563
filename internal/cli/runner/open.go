package runner

import "github.com/walrill/walrill"

// open makes this process the writer of the data directory.
func (r *Runner) open() (*walrill.Engine, error) {
	options := r.Options
	options.Logger = r.Logger()
	if r.Durability == "log_only" {
		options.Durability = walrill.LogOnly
	}
	return walrill.Open(r.Dir, options)
}
