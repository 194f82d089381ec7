package worker

import (
	"cmp"
	"sync/atomic"
)

// mappingReport is what the rest of the worker sees of a mappingWatch.
type mappingReport struct {
	faults   atomic.Pointer[string]
	episodes atomic.Uint64 // how often messages have begun to stray
}

// String says which mappings are missing, one to a line, or returns "".
func (r *mappingReport) String() string { return *cmp.Or(r.faults.Load(), new("")) }
