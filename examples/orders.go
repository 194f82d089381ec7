package main

import (
	"fmt"
	"io"

	"github.com/ringbus/ringbus/internal/tools/demo"
)

// orders interleaves prices and orders. One order comes before its symbol has a price.
func orders(s *demo.Session, out io.Writer) {
	type fill struct {
		ID           string
		Quantity     int
		Price, Total float64
	}
	demo.On(s, "fills.*", func(symbol string, f fill) {
		fmt.Fprintf(out, "order %s: %3d %-6s at %6.2f = %7.2f\n", f.ID, f.Quantity, symbol, f.Price, f.Total)
	})

	s.OnDead(func(_, reason string, payload []byte) {
		fmt.Fprintf(out, "dead letter %s\n  %s\n", payload, reason)
	})

	type price struct {
		Price float64 `json:"price"`
	}
	type order struct {
		ID       string `json:"id"`
		Symbol   string `json:"symbol"`
		Quantity int    `json:"quantity"`
	}
	demo.Publish(s, "prices.ACME", price{101.5})
	demo.Publish(s, "orders", order{"A1", "ACME", 10})
	demo.Publish(s, "orders", order{"A2", "GLOBEX", 5})
	demo.Publish(s, "prices.GLOBEX", price{48.25})
	demo.Publish(s, "prices.ACME", price{99})
	demo.Publish(s, "orders", order{"A3", "GLOBEX", 100})
	demo.Publish(s, "orders", order{"A4", "ACME", 20})
}
