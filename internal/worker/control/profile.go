package control

import "fmt"

// Profile is what one worker's partitions of a stage did in a window of time.
type Profile struct {
	Stage   string  `json:"stage"`
	Backend string  `json:"backend"`
	Window  Seconds `json:"window_seconds"`
	Paused  bool    `json:"paused"`

	InPerSecond  float64 `json:"in_per_second"` // records
	OutPerSecond float64 `json:"out_per_second"`
	Dropped      uint64  `json:"dropped"`
	Lag          uint64  `json:"lag"`              // messages still unread at the window's end
	LagPerSecond float64 `json:"lag_per_second"`   // its trend
	MergeWait    float64 `json:"merge_wait_ratio"` // of the time, for each partition

	Latency *Percentiles    `json:"latency,omitempty"` // nil if nothing was timed
	Kernels []KernelProfile `json:"kernels"`

	Bottleneck string `json:"bottleneck"`
	Advice     string `json:"advice"`
}

// Percentiles are estimates from a histogram.
type Percentiles struct {
	P50 Seconds `json:"p50_seconds"`
	P90 Seconds `json:"p90_seconds"`
	P99 Seconds `json:"p99_seconds"`
}

// KernelProfile is one kernel's part of a [Profile].
type KernelProfile struct {
	Name      string  `json:"name"`
	PerSecond float64 `json:"messages_per_second"`
	PerRound  float64 `json:"messages_per_round"`
	Busy      float64 `json:"busy_ratio"` // in the partition where it is busiest
	Keys      int     `json:"keys"`
	Stuck     bool    `json:"stuck"` // in some partition, input waited and it handled none

	// The means of a round, if the kernel has timestamps.
	Queue   *Seconds `json:"queue_seconds,omitempty"`
	Handler *Seconds `json:"handler_seconds,omitempty"`
}

// saturated is the fraction of the time from which something counts as a bottleneck.
const saturated = 0.7

// Diagnose sets the bottleneck and the advice from the figures.
func (p *Profile) Diagnose() {
	var busiest, stuck KernelProfile
	var together, handled float64
	for _, k := range p.Kernels {
		if together, handled = together+k.Busy, handled+k.PerSecond; k.Busy >= busiest.Busy {
			busiest = k
		}
		if k.Stuck { // the last, since it holds up those before it
			stuck = k
		}
	}
	if p.Backend == "cuda" { // only there do kernels run side by side
		together = busiest.Busy
	}
	// A backlog of less than a tenth of a second may be a passing burst.
	behind := p.Dropped > 0 || float64(p.Lag) > p.InPerSecond/10
	switch {
	case p.Paused:
		p.Bottleneck, p.Advice = "pause", "the stage is paused; resume it"
	case stuck.Stuck && together < saturated:
		p.Bottleneck = "kernel " + stuck.Name
		p.Advice = "it has input, and finished none; it is hung, or slower than the window, or its results cannot leave; see the worker's log"
	case together >= saturated:
		p.Bottleneck = "kernel " + busiest.Name
		p.Advice = fmt.Sprintf("it is busy %.0f%% of the time; give the stage more partitions or a faster backend, or the kernel less to do", 100*busiest.Busy)
	case p.MergeWait >= saturated:
		p.Bottleneck, p.Advice = "merge", "records wait for an earlier stage to catch up; profile that one, or set causal: false if order does not matter"
	case behind:
		p.Bottleneck = "transport"
		p.Advice = "messages wait though the kernels have time; send records in batches, use msgpack or raw, add partitions, or profile the stage that this one feeds"
	case handled == 0 && p.InPerSecond == 0:
		p.Bottleneck, p.Advice = "none", "nothing arrived; profile the stage under load"
	default:
		p.Bottleneck, p.Advice = "none", "the stage keeps up with its input"
	}
}
