package vertica_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/vertica"
)

// Capture a schema, in which one table has no primary key and one is large.
func Example() {
	eng, err := walrill.Open("data", walrill.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer eng.Close()

	log.Print(eng.Capture(context.Background(), "dw", vertica.New(vertica.Config{
		URL:           "vertica://cdc:secret@localhost:5433/dw",
		Tables:        sources.Tables{"sales.*"},
		Key:           map[string][]string{"sales.visits": {"day", "visitor"}},
		PollIntervals: map[string]time.Duration{"sales.lines": time.Minute},
	})))
}

func ExampleConfig_Validate() {
	fmt.Println(vertica.Config{URL: "vertica://cdc@localhost/dw?ranges.orders=day"}.Validate())
	// Output: vertica: ranges.orders needs a column and its bounds, as in id:1000,2000
}
