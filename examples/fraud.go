package main

import (
	"fmt"
	"io"
	"time"

	"github.com/ringbus/ringbus/internal/tools/demo"
)

var merchants = demo.Bucket{Name: "merchants", Values: map[string]string{
	"grocer":   `{"dispute_rate": 0.002}`,
	"garage":   `{"dispute_rate": 0.006}`,
	"vouchers": `{"dispute_rate": 0.05}`,
}}

// fraud asks for a decision on a morning's payments of two cards. A thief takes over one of them.
func fraud(s *demo.Session, out io.Writer) {
	type payment struct {
		At       time.Time `json:"at"`
		Merchant string    `json:"merchant"`
		Amount   float64   `json:"amount"`
	}
	type decision struct {
		Approved bool
		Risk     float64
	}
	for _, p := range []struct {
		minute         int
		card, merchant string
		amount         float64
	}{
		{0, "ann", "grocer", 24},
		{10, "bob", "garage", 140},
		{95, "ann", "grocer", 31.5},
		{150, "bob", "grocer", 95},
		{180, "ann", "vouchers", 1},
		{181, "ann", "vouchers", 1.5},
		{183, "ann", "vouchers", 180},
		{184, "bob", "garage", 180},
	} {
		at := time.Date(2026, 3, 2, 9, p.minute, 0, 0, time.UTC)
		d := demo.Request[decision](s, "payments."+p.card, payment{at, p.merchant, p.amount})
		verdict := "declined"
		if d.Approved {
			verdict = "approved"
		}
		fmt.Fprintf(out, "%s %s pays %6.2f to %-8s: %s, with the risk %.3f\n", at.Format("15:04"), p.card, p.amount, p.merchant, verdict, d.Risk)
	}
}
