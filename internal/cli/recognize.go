package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/suggest"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/internal/sinkkit/claim"
)

// A recognizer is a destination that can tell under which name it was filled.
type recognizer interface {
	KnownAs(ctx context.Context, names []string) (string, error)
}

var madeName = regexp.MustCompile(`-[0-9a-f]{8}$`)

// recognizeTargets lets a consumer with no name go on as the one that filled its
// target by another spelling of the URL. Under a new default name it would get the
// whole log again, and the old one would hold the log back for ever.
func recognizeTargets(ctx context.Context, p *pipeline.Pipeline) error {
	for _, c := range p.Consumers {
		kind, err := p.Destinations.Find(c.URL)
		if c.Name != "" || err != nil {
			continue // opening it reports a bad URL
		}
		name, known := endpoint.DefaultConsumerName(c.FullURL(), kind), pipeline.ConsumerNames(pipeline.DirStats(p.Dir)().Consumers)
		if slices.Contains(known, name) {
			continue
		}
		known = slices.DeleteFunc(known, func(name string) bool {
			return !strings.HasPrefix(name, kind.Schemes[0]+"-") || !madeName.MatchString(name)
		})
		if len(known) == 0 {
			continue
		}
		destination, err := kind.Open(endpoint.Target{URL: c.FullURL(), Name: name, Stdout: io.Discard, Logger: p.Logger()})
		r, ok := destination.(recognizer)
		if err != nil || !ok {
			continue
		}
		if c.Name, err = r.KnownAs(ctx, known); err != nil {
			return fmt.Errorf("%w\nOnly the target can say whether it is that of consumer %s; to start without asking it, give --name", err, strings.Join(known, " or "))
		}
		if c.Name != "" {
			p.Logger().Info("the target is known by another URL, and keeps its consumer", "consumer", c.Name)
		}
	}
	return nil
}

// explainTarget adds the remedies that need the data directory or a URL.
func explainTarget(p *pipeline.Pipeline, s *pipeline.Spec, err error) error {
	if errors.Is(err, event.ErrBadCursor) && (isPostgres(s.URL) || isMySQL(s.URL) || endpoint.Scheme(s.URL) == "sqlite") && strings.Contains(err.Error(), "was fed from log") {
		return fmt.Errorf("%w\nIf the other data directory is gone, add on_existing_rows=replace to the target's URL, which loads its tables afresh", err)
	}
	lost, ok := errors.AsType[*claim.LostError](err)
	if !ok || lost.Owner.Source == "" {
		return err
	}
	if p.Dir == "" {
		return fmt.Errorf("%w\nThe snapshot is asked for at the sender, with walrill snapshot", err)
	}
	tables := map[string][]string{}
	var names []string
	for _, o := range append([]claim.Owner{lost.Owner}, lost.Others...) {
		if tables[o.Source] = append(tables[o.Source], o.Table); !slices.Contains(names, o.Source) {
			names = append(names, o.Source)
		}
	}
	var commands []string
	for _, name := range names {
		args := []string{"snapshot", "--dir", p.Dir, "--source", name}
		// The source does not know a renamed table, and a list cannot hold a comma.
		if renames := s.Options.Lookup("rename-tables"); (renames == nil || !renames.Changed) && !strings.Contains(strings.Join(tables[name], ""), ",") {
			args = append(args, "--tables", strings.Join(tables[name], ","))
		}
		commands = append(commands, suggest.Command(args...))
	}
	return fmt.Errorf("%w\nAsk for the snapshot with: %s", err, strings.Join(commands, " && "))
}
