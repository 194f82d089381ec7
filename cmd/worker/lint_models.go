package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel"
)

// modelSummary is a kernel that is a model file, search or nearest.
type modelSummary struct {
	Kernel     string             `json:"kernel"`
	Model      string             `json:"model"`
	Inputs     []ringkernel.Field `json:"inputs"`
	Outputs    []ringkernel.Field `json:"outputs"`
	Passes     []string           `json:"passes,omitempty"`
	State      []ringkernel.Field `json:"state,omitempty"`
	StateBytes int                `json:"state_bytes"` // for each key
	Operations int64              `json:"operations"`  // for each record
	Weights    int64              `json:"weights"`
}

func summariseModel(m plan.Model) modelSummary {
	fields := func(record *schema.Type) []ringkernel.Field {
		return each(record.WireFields(), func(f *schema.Field) ringkernel.Field {
			return ringkernel.Field{Name: f.Name, Type: f.Type.String(), Varying: f.Count != nil, Optional: f.Optional}
		})
	}
	s := modelSummary{Kernel: m.Kernel, Model: m.Name, Inputs: fields(m.Reads), Outputs: fields(m.Results), Passes: m.Passes, Operations: m.Operations, Weights: m.Weights}
	if m.State != nil {
		s.State, s.StateBytes = fields(m.State), m.State.Size
	}
	return s
}

func (s modelSummary) print(w io.Writer) {
	state := "no state"
	if s.State != nil {
		state = fmt.Sprintf("%d B of state for each key", s.StateBytes)
	}
	cost := "its work grows with its rows"
	if s.Operations > 0 {
		cost = fmt.Sprintf("%d operations for each record, %d weights", s.Operations, s.Weights)
	}
	fmt.Fprintf(w, "\nkernel %s, %s: %s, %s\n", s.Kernel, s.Model, cost, state)
	var rows []string
	add := func(role string, fields []ringkernel.Field) {
		for _, f := range fields {
			if strings.ContainsFunc(f.Name, func(r rune) bool { return !unicode.IsPrint(r) }) { // a model's file may name it anything
				f.Name = strconv.Quote(f.Name)
			}
			rows = append(rows, role+"\t"+fieldRows([]ringkernel.Field{f})[0])
		}
	}
	add("in", s.Inputs)
	add("out", s.Outputs)
	add("state", s.State)
	printColumns(w, "  ", rows)
	if len(s.Passes) > 0 {
		fmt.Fprintln(w, "  passes on", strings.Join(s.Passes, ", "))
	}
}
