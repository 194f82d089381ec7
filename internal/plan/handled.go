package plan

import (
	"maps"
	"slices"
)

// maxCalls keeps a count of calls from overflowing. A record never has this many failures.
const maxCalls = 1 << 30

// Failures says where one input record failed. A name is listed once for each failure there.
type Failures struct {
	Kernels []string // a call failed, and left nothing behind
	Topics  []string // a result was not published or passed on
}

// Any reports whether the record got as far as a kernel.
func (f Failures) Any() bool { return len(f.Kernels)+len(f.Topics) > 0 }

// HandledBy returns, sorted, the kernels in which a failed record may have had a lasting effect: it changed their state,
// or their results left the stage. They would have that effect again if the record were published once more on its subject.
//
// The record came by the input from, and failed as f says; with no failures, it reached none of that input's kernels.
// Any other input that reads the subject had a copy of its own. With a nil input, nothing is known of any copy.
func (p *Plan) HandledBy(subject string, from *Input, f Failures) []string {
	h := handling{kernels: map[string]bool{}, crossed: map[*Link]bool{}}
	for _, st := range p.Stages {
		for i := range st.Inputs {
			switch in := &st.Inputs[i]; {
			case in.Lookup != nil: // to repeat an update does no harm
			case in == from && f.Any():
				h.follow(st, in.Rings, f)
			case in != from && Matches(in.Subject.Filter(), subject):
				h.follow(st, in.Rings, Failures{})
			}
		}
	}
	return slices.Sorted(maps.Keys(h.kernels))
}

type handling struct {
	kernels map[string]bool
	crossed map[*Link]bool
}

// follow takes one record on each of some rings through a stage. Every call is assumed to emit all that it can,
// so a kernel or a topic is cleared only if its failures account for all that could have reached it.
func (h handling) follow(st *Stage, rings []int, f Failures) {
	records := make([]int, len(st.Graph.Rings))
	for _, r := range rings {
		records[r]++
	}
	writers := make([]string, len(records))
	for i := range st.Graph.Kernels {
		k := &st.Graph.Kernels[i]
		calls := -occurrences(f.Kernels, k.Name)
		for _, in := range k.Inputs {
			calls = min(calls+records[in.Ring], maxCalls)
		}
		if calls <= 0 {
			continue
		}
		if k.Def.State != nil {
			h.kernels[k.Name] = true
		}
		for port, r := range k.Outputs {
			records[r], writers[r] = min(calls*k.Def.Outputs[port].MaxEmits, maxCalls), k.Name
		}
	}

	type exit struct {
		ring int
		link *Link // nil for an output
	}
	exits, results := map[string][]exit{}, map[string]int{} // by topic
	leave := func(topic string, e exit) {
		if records[e.ring] > 0 {
			exits[topic], results[topic] = append(exits[topic], e), results[topic]+records[e.ring]
		}
	}
	for r, routes := range st.Routes {
		for _, route := range routes {
			if out := &st.Outputs[route.Output]; out.Subject != nil { // a record that is sent again gets no reply
				leave(out.Topic, exit{ring: r})
			}
		}
	}
	for _, link := range st.LinksOut {
		leave(link.Topic, exit{link.FromRing, link})
	}
	for topic, list := range exits {
		if results[topic] <= occurrences(f.Topics, topic) {
			continue
		}
		for _, e := range list {
			if h.kernels[writers[e.ring]] = true; e.link != nil && !h.crossed[e.link] {
				h.crossed[e.link] = true
				h.follow(e.link.To, []int{e.link.ToRing}, Failures{})
			}
		}
	}
}

func occurrences(names []string, name string) (n int) {
	for _, each := range names {
		if each == name {
			n++
		}
	}
	return n
}
