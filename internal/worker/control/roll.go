package control

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// Roll is the workers of a pipeline that have answered.
type Roll struct {
	Workers map[string]Status

	conn     *bus.Conn
	pipeline string
}

// Call asks the workers of a pipeline for their status. That none answers is no error.
func Call(ctx context.Context, conn *bus.Conn, pipeline string) (*Roll, error) {
	first, err := callUntil(ctx, conn, pipeline, (*Roll).complete)
	if err != nil || len(first.Silent()) == 0 {
		return first, err
	}
	// Workers know the table of leases as of their latest turn, so they may have listed one that was leaving.
	// The wait for its answer has given them time to learn of that.
	return callUntil(ctx, conn, pipeline, func(again *Roll) bool {
		return !slices.ContainsFunc(first.Names(), again.lacks)
	})
}

// callUntil calls the roll once. It waits for answers until there are enough, or firstWait has passed.
func callUntil(ctx context.Context, conn *bus.Conn, pipeline string, enough func(*Roll) bool) (*Roll, error) {
	roll := &Roll{Workers: map[string]Status{}, conn: conn, pipeline: pipeline}
	due := time.Now().Add(firstWait)
	var failure error
	err := roll.ask(ctx, VerbStatus, Request{}, firstWait, func(a Answer) time.Duration {
		if a.Status == nil {
			failure = fmt.Errorf("%s: %s", a.Worker, a.Error)
			return 0
		}
		if roll.Workers[a.Worker] = *a.Status; enough(roll) {
			return lull
		}
		return max(time.Until(due), lull)
	})
	return roll, cmp.Or(err, failure)
}

func (r *Roll) ask(ctx context.Context, verb Verb, request Request, first time.Duration, take func(Answer) time.Duration) error {
	payload, err := json.Marshal(request)
	if err != nil {
		return err
	}
	due := time.Now().Add(first)
	return gather(ctx, r.conn, &nats.Msg{Subject: verb.subject(r.pipeline), Data: payload}, first, func(m *nats.Msg) time.Duration {
		var a Answer
		if json.Unmarshal(m.Data, &a) == nil && a.Worker != "" { // or else a stream or a responder on > has answered
			due = time.Now().Add(take(a))
		}
		return time.Until(due)
	})
}

// complete reports whether there is no sign of a worker that has yet to answer.
func (r *Roll) complete() bool {
	for _, s := range r.Stages() {
		for index := range s.Partitions {
			if len(r.Holders(s.Name, index)) == 0 {
				return false
			}
		}
	}
	return len(r.Silent()) == 0
}

func (r *Roll) lacks(worker string) bool {
	_, answered := r.Workers[worker]
	return !answered
}

// Names returns the workers that have answered, sorted.
func (r *Roll) Names() []string { return slices.Sorted(maps.Keys(r.Workers)) }

// Silent returns the workers that have a place in the table of leases, and have not answered.
func (r *Roll) Silent() (names []string) {
	for _, status := range r.Workers {
		for _, peer := range status.Peers {
			if r.lacks(peer) {
				names = append(names, peer)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Stages returns the pipeline's stages, as the first worker has them.
func (r *Roll) Stages() []Stage {
	if len(r.Workers) == 0 {
		return nil
	}
	return r.Workers[r.Names()[0]].Stages
}

// Stage returns the one of that name, or the zero Stage.
func (s Status) Stage(name string) Stage {
	if i := slices.IndexFunc(s.Stages, func(stage Stage) bool { return stage.Name == name }); i >= 0 {
		return s.Stages[i]
	}
	return Stage{}
}

// Holder is a worker with one of its partitions.
type Holder struct {
	Worker string
	Partition
}

// Holders returns the workers that say they have a partition. Only without leases can there be several.
func (r *Roll) Holders(stage string, index int) (holders []Holder) {
	for _, name := range r.Names() {
		for _, p := range r.Workers[name].Stage(stage).Held {
			if p.Index == index {
				holders = append(holders, Holder{name, p})
			}
		}
	}
	return holders
}

// Lessee returns the worker that has a partition's lease, if any does.
func (r *Roll) Lessee(stage string, index int) string {
	for _, name := range r.Names() {
		if owners := r.Workers[name].Stage(stage).Owners; index < len(owners) && owners[index] != "" {
			return owners[index]
		}
	}
	return ""
}

// Select returns those of a pipeline's stages that a request is for.
func (r Request) Select(verb Verb, stages []Stage) ([]Stage, error) {
	var names, barriers []string
	var chosen []Stage
	for _, s := range stages {
		names, barriers = append(names, s.Name), append(barriers, s.Barriers...)
		named := s.Name == r.Stage || r.Stage == "" && (len(stages) == 1 || verb == Barrier)
		if named && (verb != Barrier || slices.Contains(s.Barriers, r.Barrier)) {
			chosen = append(chosen, s)
		}
	}
	switch barriers = slices.Compact(slices.Sorted(slices.Values(barriers))); {
	case len(chosen) > 0:
		return chosen, nil
	case verb == Barrier && len(barriers) == 0:
		return nil, fmt.Errorf("no kernel names a barrier; give those that it should wait for the option barriers: [%s]", cmp.Or(r.Barrier, "NAME"))
	case verb == Barrier:
		return nil, fmt.Errorf("no kernel names the barrier %q; %s", r.Barrier, suggest.Instead(r.Barrier, barriers))
	case r.Stage == "":
		return nil, fmt.Errorf("the pipeline has several stages, so name one: %s", suggest.Or(names))
	}
	return nil, fmt.Errorf("the pipeline has no stage %q; %s", r.Stage, suggest.Instead(r.Stage, names))
}
