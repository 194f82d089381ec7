package control_test

import (
	"testing"

	"github.com/ringbus/ringbus/internal/worker/control"
)

func TestDiagnoseNamesTheBottleneck(t *testing.T) {
	halves := []control.KernelProfile{{Name: "light", PerSecond: 100, Busy: 0.3}, {Name: "heavy", PerSecond: 100, Busy: 0.6}}
	for want, p := range map[string]control.Profile{
		"kernel heavy": {Backend: "native", InPerSecond: 100, Kernels: halves}, // they share one thread
		"none":         {Backend: "cuda", InPerSecond: 100, Lag: 5, Kernels: halves},
		"transport":    {Backend: "cuda", InPerSecond: 100, Lag: 500, Kernels: halves},
		"kernel last":  {Backend: "go", Kernels: []control.KernelProfile{{Name: "first", Stuck: true}, {Name: "last", Stuck: true}}},
		"merge":        {Backend: "go", MergeWait: 0.9, Lag: 500},
		"pause":        {Backend: "go", Paused: true, Lag: 500},
	} {
		if p.Diagnose(); p.Bottleneck != want || p.Advice == "" {
			t.Errorf("got %q with the advice %q, want %q", p.Bottleneck, p.Advice, want)
		}
	}
}
