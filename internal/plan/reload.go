package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Extent is how much of a stage differs between two versions of a pipeline.
type Extent int

// The extents, from the least.
const (
	Unchanged Extent = iota
	NewData          // only parameters, tables and models whose fields stay, so records are decoded and encoded as before
	NewCode
)

// stageDigests tell the [Extent] of a change. Nothing stores them.
type stageDigests struct{ all, code string }

// Reload returns, by stage number, what changes if next takes the place of p while it runs.
// It fails if next differs in what subscriptions, links, leases or the log are made from.
func (p *Plan) Reload(next *Plan) ([]Extent, error) {
	changes := p.Version().Changes(next.Version(), isFixed(p.Version(), next.Version()))
	if len(changes) == 0 { // or else the rest follows from those
		changes = p.structure().Changes(next.structure(), nil)
	}
	if len(changes) > 0 {
		return nil, CannotReload(changes...)
	}
	// A dead letter lists the kernels that have handled its message, in whatever stage.
	rewired := p.Version().Changes(next.Version(), func(part string) bool {
		return strings.Contains(part, ": lookup ") || strings.HasSuffix(part, ": subscribes") || strings.HasSuffix(part, ": publishes")
	})
	extents := make([]Extent, len(p.Stages))
	for i, was := range p.digests() {
		if is := next.digests()[i]; was.code != is.code || len(rewired) > 0 {
			extents[i] = NewCode
		} else if was.all != is.all {
			extents[i] = NewData
		}
	}
	// An input that feeds lookups has the decoders of its topic's other readers, in whatever stage.
	for i, s := range next.Stages {
		if slices.Contains(extents, NewCode) && slices.ContainsFunc(s.Inputs, func(in Input) bool { return in.Lookup != nil && len(in.Lookup.Earlier) > 0 }) {
			extents[i] = NewCode
		}
	}
	return extents, nil
}

// DropData leaves each stage a graph without tables and weights, so that whatever keeps the plan does not keep those in memory.
// The graphs from before stay whole. It is the one change to a plan, and only a caller that has shared p with nobody may make it.
func (p *Plan) DropData() {
	p.digests() // they need the data, as does the version, which they make too
	for _, s := range p.Stages {
		s.Graph = s.Graph.WithoutData()
	}
}

// CannotReload returns the error for changes that need new workers.
func CannotReload(changes ...string) error {
	return fmt.Errorf("a reload cannot make this change: %s. Start the new version with worker run --replace, or stop all workers first", strings.Join(changes, "; "))
}

// maxChanges is how many [Version.Changes] lists.
const maxChanges = 10

// Changes returns a phrase for each part that differs in next, of those that match. A nil match takes all.
func (v Version) Changes(next Version, match func(part string) bool) (found []string) {
	both := maps.Clone(v)
	maps.Copy(both, next)
	for _, part := range slices.Sorted(maps.Keys(both)) {
		switch was, is := v[part], next[part]; {
		case was == is || match != nil && !match(part):
		case was == "":
			found = append(found, fmt.Sprintf("%s is now %s", part, is))
		case is == "":
			found = append(found, fmt.Sprintf("%s is no longer %s", part, was))
		default:
			found = append(found, fmt.Sprintf("%s changes from %s to %s", part, was, is))
		}
	}
	if more := len(found) - maxChanges; more > 0 {
		found = append(found[:maxChanges], fmt.Sprintf("and %d more", more))
	}
	return found
}

// isFixed returns a test for the parts of two versions that a reload cannot change.
func isFixed(was, is Version) func(part string) bool {
	return func(part string) bool {
		owner, key, _ := strings.Cut(part, ": ")
		switch sort, _, _ := strings.Cut(owner, " "); sort {
		case "kernel":
			return false
		case "topic": // one with no codec joins kernels, and never meets NATS
			return (was[owner+": codec"] != "" || is[owner+": codec"] != "") && !slices.Contains([]string{"fields", "records", "time_format", "proto", "keep", "stamp", "batch"}, key)
		}
		return true
	}
}

// structure describes what transports take from a plan, and what can follow from its kernels.
func (p *Plan) structure() Version {
	v := Version{"the order of the stages": strings.Join(namesOf(p.Stages, func(s *Stage) string { return s.Name }), ", ")}
	for _, s := range p.Stages {
		part, t := v.under("stage", s.Name), s.Timing
		part("the list of inputs", strings.Join(namesOf(s.Inputs, func(in Input) string { return in.Topic }), ", "))
		for _, in := range s.Inputs {
			part("answering requests on topic "+in.Topic, fmt.Sprintf("%t, of one record %t", in.Replies, in.OneRecord))
			s.describeTargets(&in, v)
		}
		for _, l := range s.LinksIn {
			part(fmt.Sprintf("link %d", l.Number), fmt.Sprintf("%s from %s, sorted %t, hops %d, keeps %t, requests %t", l.Topic, l.From.Name, l.Sorted, l.MaxHops, l.Keeps, l.Requests))
		}
		part("the layout of the records from other stages", s.Wiring)
		part("what its time waits for", strings.Join(namesOf(t.Sources, TimeSource.String), ", "))
		part("the stages whose event time it follows", strings.Join(namesOf(t.Hears, func(heard *Stage) string { return heard.Name }), ", "))
		part("telling other stages its time", fmt.Sprintf("watermarks %t, announcements %t", t.Sends, t.Announces))
		if p.Storage != nil && slices.ContainsFunc(p.Stages, func(other *Stage) bool { return other.Timing.Sends }) {
			part("the tick periods that other stages store watermarks for", s.tickPeriods())
		}
	}
	if s := p.Storage; s != nil {
		v["the list of subjects that the log stores"] = strings.Join(slices.Sorted(slices.Values(slices.Concat(s.Results, s.Captured))), ", ")
	}
	return v
}

// describeTargets adds the lookups that an input feeds. Only a start loads their rows, so none may be new, or need to be loaded again.
func (s *Stage) describeTargets(in *Input, v Version) {
	for i := 0; in.Lookup != nil && i < len(in.Lookup.Targets); i++ {
		target := in.Lookup.Targets[i]
		k := &s.Graph.Kernels[target.Kernel]
		part, name := v.under("kernel", k.Name), k.Def.Lookups[target.Index].Name
		part("the source, row type or max_rows of lookup "+name, k.Lookups[target.Index].Source)
		if in.LoadsLookups() {
			part("the place in its stage of lookup "+name, fmt.Sprintf("kernel %d, lookup %d of %d", target.Kernel+1, target.Index+1, len(k.Lookups)))
		}
	}
}

func (s *Stage) tickPeriods() string {
	var periods []string
	for i := range s.Graph.Kernels {
		if tick := s.Graph.Kernels[i].Tick; tick > 0 {
			periods = append(periods, tick.String())
		}
	}
	slices.Sort(periods)
	return strings.Join(slices.Compact(periods), ", ")
}

// SameTicks reports whether two versions of a stage tick at the same times.
func (s *Stage) SameTicks(other *Stage) bool { return s.tickPeriods() == other.tickPeriods() }

// digestForReload covers the options and the lines of code too, which are no part of the version.
func (b *builder) digestForReload(p *Plan) []stageDigests {
	p.Version() // it has the tables' digests made, once
	describeCode := func(k *kernelNode, part func(part, value string)) {
		b.describeKernel(k, func(name, value string) {
			if !strings.HasPrefix(name, "parameter ") && !strings.HasPrefix(name, "table ") && (name != "code" || k.model == nil) {
				part(name, value)
			}
		})
		part("lines", k.impl.Lines())
		part("options", fmt.Sprint(k.planned.Options, k.planned.MaxBatch, k.planned.MaxKeys, k.stage.Backend, k.stage.Device))
	}
	digests := make([]stageDigests, len(p.Stages))
	for _, stage := range b.stages {
		code := b.describeStage(p, stage, describeCode)
		code.timing(stage.Stage)
		digests[stage.Number] = stageDigests{all: digest(b.describeStage(p, stage, b.describeKernel)) + stage.Behaviour, code: digest(code)}
	}
	return digests
}
