package main

import (
	"fmt"
	"io"
	"time"

	"github.com/ringbus/ringbus/internal/tools/demo"
)

// fraud sends a morning's payments of two cards. A thief takes over one of them.
func fraud(s *demo.Session, out io.Writer) {
	type payment struct {
		ID     int       `json:"id"`
		At     time.Time `json:"at"`
		Amount float64   `json:"amount"`
	}
	type decision struct {
		ID       int
		Approved bool
		Risk     float64
	}
	morning := []struct {
		card   string
		minute int
		amount float64
	}{
		{"ann", 0, 24}, {"bob", 10, 140}, {"ann", 95, 31.5}, {"bob", 150, 95},
		{"ann", 180, 1}, {"ann", 181, 1.5}, {"ann", 183, 180}, {"bob", 184, 180},
	}
	timeOf := func(minute int) time.Time { return time.Date(2026, 3, 2, 9, minute, 0, 0, time.UTC) }

	demo.On(s, "decisions.*", func(card string, d decision) {
		verdict, p := "declined", morning[d.ID]
		if d.Approved {
			verdict = "approved"
		}
		fmt.Fprintf(out, "%s %s pays %6.2f: %s, with the risk %.3f\n", timeOf(p.minute).Format("15:04"), card, p.amount, verdict, d.Risk)
	})
	for id, p := range morning {
		demo.Publish(s, "payments."+p.card, payment{id, timeOf(p.minute), p.amount})
	}
}
