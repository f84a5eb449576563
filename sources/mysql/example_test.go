package mysql_test

import (
	"context"
	"fmt"
	"log"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/sources"
	"github.com/walrill/walrill/sources/mysql"
)

// This prints the table's rows, and then each change to it. Another run goes
// on where the last one ended.
func Example() {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	eng, err := walrill.Open("data", walrill.Options{})
	if err != nil {
		log.Print(err)
		return
	}
	defer eng.Close()

	source := mysql.New(mysql.Config{URL: "mysql://cdc:secret@db/shop", Tables: sources.Tables{"orders"}})
	go func() { cancel(eng.Capture(ctx, "shop", source)) }()

	err = eng.Consume(ctx, "print", walrill.ConsumerFunc(func(_ context.Context, events []walrill.Event) error {
		for _, e := range events {
			fmt.Printf("%s %s %s\n", e.Op, e.Table, e.After)
		}
		return nil
	}))
	log.Print(err, context.Cause(ctx))
}

func ExampleConfig_Validate() {
	fmt.Println(mysql.Config{URL: "mysql://cdc:secret@db/shop?chunk_row=500"}.Validate())
	// Output: mysql: invalid URL: unknown parameter "chunk_row"; did you mean "chunk_rows"?
}
