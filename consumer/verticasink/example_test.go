package verticasink_test

import (
	"context"
	"fmt"
	"log"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/verticasink"
)

// Keep all the log's tables in one schema.
func Example() {
	eng, err := walrill.Open("data", walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()

	sink := verticasink.New(verticasink.Config{URL: "vertica://app:secret@localhost:5433/dw", Name: "copy", Schema: "staging"})
	defer sink.Close()
	log.Print(eng.Consume(context.Background(), "copy", sink))
}

func ExampleConfig_Validate() {
	fmt.Println(verticasink.Config{URL: "vertica://app@localhost/dw?shema=staging", Name: "copy"}.Validate())
	// Output: invalid URL: unknown parameter "shema"; did you mean "schema"?
}
