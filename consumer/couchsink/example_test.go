package couchsink_test

import (
	"context"
	"fmt"
	"log"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/couchsink"
)

// Keep a database for each table in the log.
func Example() {
	eng, err := walrill.Open("data", walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()

	sink := couchsink.New(couchsink.Config{URL: "couchdb://admin:secret@localhost:5984", Name: "copy"})
	defer sink.Close()
	log.Print(eng.Consume(context.Background(), "copy", sink))
}

func ExampleConfig_Validate() {
	fmt.Println(couchsink.Config{URL: "couchdb://localhost/copy?clone", Name: "copy"}.Validate())
	// Output: couchdb destination: invalid URL: unknown parameter "clone"; did you mean "cloned"?
}
