package main

import (
	"fmt"

	"github.com/ringbus/ringbus/internal/plan"
)

// lookupSummary is one lookup of a kernel. It has a topic and max_rows, or else the rows of its file.
type lookupSummary struct {
	Kernel  string `json:"kernel"`
	Name    string `json:"name"`
	Topic   string `json:"topic,omitempty"`
	MaxRows int    `json:"max_rows,omitempty"`
	Rows    int    `json:"rows,omitempty"`
}

func lookupsOf(p *plan.Plan) (list []lookupSummary) {
	topics := map[plan.Port]string{}
	for _, t := range p.Topics {
		for _, port := range t.Lookups {
			topics[port] = t.Name
		}
	}
	for _, s := range p.Stages {
		for _, k := range s.Graph.Kernels {
			for i, l := range k.Lookups {
				summary := lookupSummary{Kernel: k.Name, Name: k.Def.Lookups[i].Name, Topic: topics[plan.Port{Kernel: k.Name, Port: i}]}
				if l.File != nil {
					summary.Rows = l.File.Len()
				} else {
					summary.MaxRows = l.RowBound()
				}
				list = append(list, summary)
			}
		}
	}
	return list
}

func (l lookupSummary) String() string {
	if l.Topic == "" {
		return fmt.Sprintf("%s of kernel %s: %s from its file", l.Name, l.Kernel, counted(l.Rows, "row"))
	}
	return fmt.Sprintf("%s of kernel %s: up to %s from topic %s", l.Name, l.Kernel, counted(l.MaxRows, "row"), l.Topic)
}
