package ringkernel

import "github.com/ringbus/ringbus/internal/compiler/lang"

// Options say how a kernel runs, as its directive and its domain have them. A pipeline may override each.
// A number that is zero leaves the choice to the worker.
type Options struct {
	Mode           string   `json:"mode"` // persistent or event
	MaxIterations  int      `json:"max_iterations,omitempty"`
	Processing     string   `json:"processing"` // adaptive, continuous or batch
	MaxBatch       int      `json:"max_batch,omitempty"`
	Linger         string   `json:"linger,omitempty"` // such as 2ms, for batch processing
	InputQueue     int      `json:"input_queue,omitempty"`
	OutputQueue    int      `json:"output_queue,omitempty"`
	MaxInputBytes  int      `json:"max_input_bytes,omitempty"`
	MaxOutputBytes int      `json:"max_output_bytes,omitempty"`
	Backends       []string `json:"backends"`
	Messaging      string   `json:"messaging"`   // auto, device or host
	Domain         string   `json:"domain"`      // general, actor, graph or spatial
	Consistency    string   `json:"consistency"` // release_acquire or sequential
	Timestamps     bool     `json:"timestamps"`
	Barriers       []string `json:"barriers,omitempty"`
	Subscribes     []string `json:"subscribes,omitempty"` // direct links, each as kernel:NAME
	Publishes      []string `json:"publishes,omitempty"`
	CUDA           string   `json:"cuda,omitempty"` // the file of a hand-written device handler
}

// Uses says what a kernel relies on. It goes by the Go code and the directive, and not by a hand-written handler.
type Uses struct {
	Clock          bool `json:"clock"`           // c.Now, c.Stamp or a Tick method
	Barriers       bool `json:"barriers"`        // its team's threads wait for each other, or it names a barrier
	WarpPrimitives bool `json:"warp_primitives"` // on a GPU, its team reduces by shuffles or meets as part of a warp
	OtherKernels   bool `json:"other_kernels"`   // it has a direct link
}

const warpThreads = 32

func describeOptions(k *lang.Kernel) Options {
	o := k.Options
	d := Options{
		Mode: o.Mode.String(), MaxIterations: o.MaxIterations, Processing: o.Processing.String(), MaxBatch: o.MaxBatch,
		InputQueue: o.InputQueue, OutputQueue: o.OutputQueue, MaxInputBytes: o.MaxInputBytes, MaxOutputBytes: o.MaxOutputBytes,
		Messaging: o.Messaging.String(), Domain: o.Domain, Consistency: o.Consistency(), Timestamps: o.Timestamps,
		Barriers: prefixed("", o.Barriers), Subscribes: prefixed(lang.LinkPrefix, k.Subscribes), Publishes: prefixed(lang.LinkPrefix, k.Publishes), CUDA: o.CUDA,
	}
	if o.Linger > 0 {
		d.Linger = o.Linger.String()
	}
	for _, backend := range lang.Backends {
		if o.Allows(backend) {
			d.Backends = append(d.Backends, backend)
		}
	}
	return d
}

func prefixed(prefix string, names []string) (list []string) {
	for _, name := range names {
		list = append(list, prefix+name)
	}
	return list
}

func barrierScope(k *lang.Kernel) string {
	switch {
	case k.Threads == 1 || !k.UsesTeam:
		return "none"
	case k.Threads <= warpThreads:
		return "warp"
	}
	return "block"
}

func describeUses(k *lang.Kernel) Uses {
	scope := barrierScope(k)
	return Uses{
		Clock:          k.ReadsClock || k.Ticks,
		Barriers:       scope != "none" || len(k.Options.Barriers) > 0,
		WarpPrimitives: scope == "warp" || scope == "block" && k.Reduces,
		OtherKernels:   len(k.Subscribes)+len(k.Publishes) > 0,
	}
}
