package stream

import (
	"maps"
	"slices"
	"sync"
)

// Waits lists the inputs of one worker that cannot be read, or are still loading. It is safe for concurrent use.
// The zero value is empty, and a nil one keeps nothing.
type Waits struct {
	mu     sync.Mutex
	causes map[*func() string]bool
	logged sync.Map // the causes that the log has had, which all partitions meet
}

// watch has Causes call a function, which returns "" while all is well, until stop is called.
func (w *Waits) watch(cause func() string) (stop func()) {
	if w == nil {
		return func() {}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.causes == nil {
		w.causes = map[*func() string]bool{}
	}
	w.causes[&cause] = true
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.causes, &cause)
	}
}

// Causes returns a sentence for each thing that is waited for, sorted.
func (w *Waits) Causes() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	all := map[string]bool{}
	for cause := range w.causes {
		all[(*cause)()] = true
	}
	delete(all, "")
	return slices.Sorted(maps.Keys(all))
}
