package main

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/ringbus/ringbus/internal/tools/demo"
)

type contract struct {
	Call     bool    `json:"call"`
	American bool    `json:"american"`
	Spot     float64 `json:"spot"`
	Strike   float64 `json:"strike"`
	Rate     float64 `json:"rate"`
	Yield    float64 `json:"yield"`
	Vol      float64 `json:"vol"`
	Years    float64 `json:"years"`
}

// options asks for quotes on a chain of puts, and for one that makes no sense.
func options(s *demo.Session, out io.Writer) {
	fmt.Fprintln(out, "put       strike    price    delta   gamma")
	for _, put := range []contract{
		{Strike: 90, Vol: 0.2},
		{Strike: 100, Vol: 0.2},
		{Strike: 110, Vol: 0.2},
		{Strike: 90, Vol: 0.2, American: true},
		{Strike: 100, Vol: 0.2, American: true},
		{Strike: 110, Vol: 0.2, American: true},
		{Strike: 120, Vol: -0.2, American: true},
	} {
		put.Spot, put.Rate, put.Years = 100, 0.05, 1
		answer, err := ask(s, put)
		if err != nil {
			s.Fail(err)
			return
		}
		style := "European"
		if put.American {
			style = "American"
		}
		fmt.Fprintf(out, "%s  %6.0f  %s\n", style, put.Strike, answer)
	}
}

// ask is a plain NATS request. It returns the quote, or the refusal, as text.
func ask(s *demo.Session, c contract) (string, error) {
	request, err := json.Marshal(c)
	if err != nil {
		return "", err
	}
	reply, err := s.Conn.Request("quotes.ACME", request, 10*time.Second)
	if err != nil {
		return "", err
	}
	if reason := reply.Header.Get("Nats-Service-Error"); reason != "" {
		return "refused: " + reason, nil
	}
	var quote struct{ Price, Delta, Gamma float64 }
	if err := json.Unmarshal(reply.Data, &quote); err != nil {
		return "", err
	}
	return fmt.Sprintf("%7.4f  %7.4f  %6.4f", quote.Price, quote.Delta, quote.Gamma), nil
}
