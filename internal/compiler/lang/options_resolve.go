package lang

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	defaultDomain = "general"
	defaultLinger = time.Millisecond
)

// presets holds the options that each domain sets.
var presets = map[string]Settings{
	defaultDomain: {},
	"actor":       {"max_batch": {"64"}, "queue": {"1024"}},
	"graph":       {"max_batch": {"4096"}, "queue": {"65536"}},
	"spatial":     {"processing": {"batch"}, "max_batch": {"4096"}, "linger": {"2ms"}, "queue": {"8192"}},
}

// Domains returns the names of the presets, sorted.
func Domains() []string { return slices.Sorted(maps.Keys(presets)) }

// Conflict is an option that cannot work beside the others.
type Conflict struct{ Key, Message string }

// requirements lists each option that works only with certain values of another.
var requirements = []struct {
	key, other string
	met        func(Options) bool
	message    string
}{
	{"max_iterations", "mode", func(o Options) bool { return o.Mode == Event },
		"max_iterations has no effect, because a persistent kernel never leaves its device; set mode to event, or remove it"},
	{"linger", "processing", func(o Options) bool { return o.Processing == Batch },
		"linger has no effect, because only batch processing waits; set processing to batch, or remove it"},
	{"max_batch", "processing", func(o Options) bool { return o.Processing != Continuous || o.MaxBatch == 1 },
		"max_batch has no effect, because continuous processing takes one message a round; remove one of the two"},
	{"cuda", "backends", func(o Options) bool { return o.CUDA == "" || o.Allows("cuda") },
		"cuda has no effect, because backends leaves cuda out; add it there, or remove the file"},
}

// Allows reports whether the kernel may run on a backend.
func (o Options) Allows(backend string) bool {
	return len(o.Backends) == 0 || slices.Contains(o.Backends, backend)
}

// Resolve merges layers of settings, each of which overrides those before it. The domain's preset comes before them all.
//
// An option is dropped silently if a later layer takes away what it requires, since no layer can unset an earlier one's keys.
// Any other option that cannot work is returned as a conflict.
func Resolve(layers ...Settings) (Options, []Conflict) {
	domain := defaultDomain
	for _, layer := range layers {
		if named := layer["domain"]; named != nil {
			domain = named[0]
		}
	}
	all, rank := Settings{}, map[string]int{}
	for i, layer := range append([]Settings{presets[domain]}, layers...) {
		for key, values := range layer.withQueueExpanded() {
			all[key], rank[key] = values, i
		}
	}
	var conflicts []Conflict
	for _, need := range requirements {
		if all[need.key] == nil || need.met(all.options()) {
			continue
		}
		if delete(all, need.key); rank[need.key] > 0 && rank[need.key] >= rank[need.other] {
			conflicts = append(conflicts, Conflict{need.key, need.message})
		}
	}
	o := all.options()
	o.Domain = domain
	switch o.Processing {
	case Continuous:
		o.MaxBatch = 1
	case Batch:
		o.Linger = cmp.Or(o.Linger, defaultLinger)
	}
	return o, conflicts
}

// withQueueExpanded returns s with queue also set as input_queue and output_queue, unless s has those.
func (s Settings) withQueueExpanded() Settings {
	out := Settings{}
	if queue := s["queue"]; queue != nil {
		out["input_queue"], out["output_queue"] = queue, queue
	}
	maps.Copy(out, s)
	return out
}

func (s Settings) options() (o Options) {
	for key, values := range s {
		if err := o.read(key, values); err != nil {
			panic(fmt.Sprintf("lang: a setting did not come through Set: %v", err))
		}
	}
	return o
}
