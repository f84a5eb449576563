package pipeline

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/walrill/walrill/internal/cli/config"
	"github.com/walrill/walrill/internal/cli/console"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/option"
)

// readSections adds those of the file's sources and consumers that the command runs.
func (p *Pipeline) readSections(file *config.File) error {
	switch {
	case p.reading.beside && len(file.Consumers) == 0:
		return console.Usagef("%s has no consumers", file.Path)
	case p.reading.beside:
		return p.ReadConsumers(file, p.reading.only)
	case len(file.Sources)+len(file.Consumers) == 0:
		return console.Usagef("%s has no sources and no consumers", file.Path)
	}
	return errors.Join(p.ReadSources(file), p.ReadConsumers(file, ""))
}

// ReadSources adds the file's sources to the pipeline.
func (p *Pipeline) ReadSources(file *config.File) error {
	var errs []error
	for _, section := range file.Sources {
		s := NewSource()
		errs = append(errs, s.Read(file, section))
		p.Sources = append(p.Sources, s)
	}
	return console.Usage(errors.Join(errs...))
}

// ReadConsumers adds the file's consumers to the pipeline: all, or the one named.
func (p *Pipeline) ReadConsumers(file *config.File, only string) error {
	var errs []error
	var names []string
	for _, section := range file.Consumers {
		if names = append(names, section.Name); only == "" || only == section.Name {
			c := NewConsumer()
			errs = append(errs, c.Read(file, section))
			p.Consumers = append(p.Consumers, c)
		}
	}
	if only != "" && len(p.Consumers) == 0 {
		return console.Usagef("%s: %w", file.Path, NoSuch("consumer", only, names))
	}
	return console.Usage(errors.Join(errs...))
}

// Read fills the spec from its section. A key that is none of the command's
// own becomes a URL parameter, for the source or destination to judge.
func (s *Spec) Read(file *config.File, section config.Section) error {
	s.Name, s.Section = section.Name, &section
	if CheckName(s.Name) != nil {
		return section.Errorf("%s %s: %w", s.Role, section.Shown(), errName)
	}
	s.AddSectionKeys()

	var errs []error
	var login credentials
	for _, key := range section.Keys {
		var err error
		switch flag := option.LookupKey(s.Options, key); {
		case key.Name == "url":
			s.URL, err = key.URL()
		case slices.Contains(CredentialKeys(), key.Name):
			err = login.read(key)
		case flag != nil:
			err = option.SetFlag(flag, key)
		default:
			err = option.AddParam(s.Params, key)
		}
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if s.URL == "" {
		return s.missingURL()
	}
	if endpoint.IsPath(s.URL) {
		s.URL = endpoint.ResolveFileURL(s.URL, file.Resolve)
	}
	var err error
	s.URL, err = endpoint.WithLogin(s.URL, login.user, login.password)
	return s.Blame(err)
}

// AddSectionKeys adds the options that are keys but not flags. On the command
// line, --retry-for is the pipeline's.
func (s *Spec) AddSectionKeys() {
	s.Options.Var(retryFor(&s.RetryFor), "retry-for", "give up on this one after so long without progress; 0 is never")
}

func (s *Spec) missingURL() error {
	for _, key := range s.Section.Keys {
		if text, _ := key.Text(); endpoint.Scheme(text) != "" {
			return key.Errorf(`unknown key %s; did you mean "url"?`, key.Shown())
		}
	}
	return s.Blame(errors.New("it has no url"))
}

// Blame says where the mistake err was made: in which flag, or on which line.
func (s *Spec) Blame(err error) error {
	switch {
	case err == nil:
		return nil
	case s.Section == nil && s.Role == "source":
		return fmt.Errorf("--from: %w", err)
	case s.Section == nil:
		return fmt.Errorf("--to: %w", err)
	}
	var errs []error
	for _, bad := range endpoint.ParamErrors(err) {
		name, _, _ := strings.Cut(bad.Name, ".")
		i := slices.IndexFunc(s.Section.Keys, func(k config.Key) bool { return k.Name == name || k.Name == bad.Name })
		switch {
		case i < 0: // it was written in the URL
			errs = append(errs, s.Section.Errorf("%s %q: %w", s.Role, s.Name, bad))
		case bad.Err != nil:
			errs = append(errs, s.Section.Keys[i].Errorf("%q: %w", bad.Name, bad.Err))
		default:
			errs = append(errs, s.unknownKey(s.Section.Keys[i], bad.Known))
		}
	}
	if len(errs) == 0 {
		return s.Section.Errorf("%s %q: %w", s.Role, s.Name, err)
	}
	return errors.Join(errs...)
}

func (s *Spec) unknownKey(key config.Key, parameters []string) error {
	known := slices.Concat([]string{"url"}, CredentialKeys(), option.KeyNames(s.Options))
	for _, name := range parameters {
		name, takesMap := strings.CutSuffix(name, ".NAME")
		switch {
		case name == key.Name && takesMap:
			return key.Errorf(`%q takes lines of the form "name: value"`, name)
		case name == key.Name:
			return key.Errorf("%q takes a single value", name)
		}
		known = append(known, name)
	}
	return key.Unknown(known)
}

// credentials are the keys that go into the front of a URL.
type credentials struct{ user, password *string }

func CredentialKeys() []string { return []string{"user", "password", "password_file"} }

func (c *credentials) read(key config.Key) error {
	to, value := &c.password, key.Text
	switch key.Name {
	case "user":
		to = &c.user
	case "password_file":
		value = key.FileText
	}
	if *to != nil {
		return key.Errorf("give password or password_file, not both")
	}
	text, err := value()
	*to = &text
	return err
}
