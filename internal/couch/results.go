package couch

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// A failure is how the server reports an error once it has sent a 200.
type failure struct {
	Error  json.RawMessage `json:"error"`
	Reason json.RawMessage `json:"reason"`
}

func (f failure) err() error {
	if f.Error == nil {
		return nil
	}
	return fmt.Errorf("the server broke off its answer: %.200s, %.200s", f.Error, f.Reason)
}

// readResults reads an object to its closing brace, one row in memory at a
// time. It calls row for each element of "results", which must decode it, and
// decodes the other members into those of rest.
func readResults(r io.Reader, row func(*json.Decoder) error, rest map[string]any) error {
	var failed failure
	rest["error"], rest["reason"] = &failed.Error, &failed.Reason
	dec, found := json.NewDecoder(r), false
	err := readBetween(dec, '{', '}', func(dec *json.Decoder) error {
		token, err := dec.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string)
		if name == "results" {
			found = true
			return readBetween(dec, '[', ']', row)
		}
		if into, ok := rest[name]; ok {
			return dec.Decode(into)
		}
		return dec.Decode(new(json.RawMessage))
	})
	switch {
	case failed.Error != nil:
		return failed.err()
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the server's answer ended early")
	case err == nil && !found:
		return errors.New("the server's answer has no results")
	}
	return err
}

func readBetween(dec *json.Decoder, opener, closer json.Delim, member func(*json.Decoder) error) error {
	if err := expect(dec, opener); err != nil {
		return err
	}
	for dec.More() {
		if err := member(dec); err != nil {
			return err
		}
	}
	return expect(dec, closer)
}

func expect(dec *json.Decoder, want json.Delim) error {
	token, err := dec.Token()
	if err == nil && token != want {
		err = fmt.Errorf("the server's answer is not CouchDB's JSON: it has %.40v where %v belongs", token, want)
	}
	return err
}
