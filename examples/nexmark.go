package main

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/ringbus/ringbus/examples/nexmark"
	"github.com/ringbus/ringbus/examples/nexmark/generator"
	"github.com/ringbus/ringbus/internal/tools/demo"
)

// nexmarkQuery returns a client that sends 15 seconds of an auction site's events to one of [nexmark.Queries].
func nexmarkQuery(q nexmark.Query) func(*demo.Session, io.Writer) {
	return func(s *demo.Session, out io.Writer) {
		demo.On(s, "nexmark.results.*", func(_ string, results []json.RawMessage) {
			for _, result := range results {
				fmt.Fprintf(out, "%s\n", result)
			}
		})
		for subject, payload := range generator.Messages(1, 150_000, q.Inputs...) {
			s.Fail(s.Conn.Publish(subject, payload))
		}
	}
}
