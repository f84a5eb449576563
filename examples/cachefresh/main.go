// Cachefresh keeps a table in memory, and fresh, whoever writes to it.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/consumer/live"
)

func main() {
	inShop(func(eng *walrill.Engine, shop walrill.Source, setPrice func(cents int) error) error {
		prices := live.New[string, struct{ Cents int }](live.Config{Source: "shop", Table: "prices"})
		return eng.Run(context.Background(), walrill.Capturing("shop", shop), prices, walrill.Main(func(ctx context.Context) error {
			for _, cents := range []int{420, 450, 399} {
				if err := errors.Join(setPrice(cents), prices.Sync(ctx)); err != nil {
					return err
				}
				tea, _, err := prices.Get("tea")
				if err != nil {
					return err
				}
				fmt.Println("tea costs", tea.Cents)
			}
			return nil
		}))
	})
}
