package inflight

import "runtime"

// Parallelism says when other goroutines decode ahead of the ingress and encode ahead of the egress.
// They only turn bytes into bytes. The ingress and the egress still take every record in turn, and
// decide and stamp everything, so no result and no order depends on who did that work.
type Parallelism struct {
	Goroutines int // for the ingress, and as many for the egress
	LeastBytes int // of payload that repay waking one
	MostBytes  int // about what one holds; the ingress or the egress does the rest itself
}

// SpareCores returns what suits this machine.
func SpareCores() Parallelism {
	const busy = 3 // the connection's reader, the ingress and the egress
	return Parallelism{Goroutines: min(max(runtime.GOMAXPROCS(0)-busy, 0), 8), LeastBytes: 4 << 10, MostBytes: 1 << 20}
}
