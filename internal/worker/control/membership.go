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
)

// Membership is the workers of a pipeline that have answered.
type Membership struct {
	Workers map[string]Status

	conn     *bus.Conn
	pipeline string
}

// FindWorkers asks the workers of a pipeline for their status. That none answers is no error.
func FindWorkers(ctx context.Context, conn *bus.Conn, pipeline string) (*Membership, error) {
	first, err := findUntil(ctx, conn, pipeline, (*Membership).complete)
	if err != nil || len(first.Silent()) == 0 {
		return first, err
	}
	// Workers know the table of leases as of their latest renewal, so they may have listed a worker that was leaving.
	// The wait for its response has given them time to learn of that, so ask again.
	return findUntil(ctx, conn, pipeline, func(again *Membership) bool {
		return !slices.ContainsFunc(first.Names(), again.lacks)
	})
}

// findUntil asks for the status once. It waits for responses until there are enough, or responseTimeout has passed.
func findUntil(ctx context.Context, conn *bus.Conn, pipeline string, enough func(*Membership) bool) (*Membership, error) {
	members := &Membership{Workers: map[string]Status{}, conn: conn, pipeline: pipeline}
	due := time.Now().Add(responseTimeout)
	var failure error
	err := members.request(ctx, VerbStatus, Request{}, responseTimeout, func(r Response) time.Duration {
		if r.Status == nil {
			failure = fmt.Errorf("%s: %s", r.Worker, r.Error)
			return 0
		}
		if members.Workers[r.Worker] = *r.Status; enough(members) {
			return quietPeriod
		}
		return max(time.Until(due), quietPeriod)
	})
	return members, cmp.Or(err, failure)
}

func (m *Membership) request(ctx context.Context, verb Verb, request Request, first time.Duration, take func(Response) time.Duration) error {
	payload, err := json.Marshal(request)
	if err != nil {
		return err
	}
	due := time.Now().Add(first)
	return requestMany(ctx, m.conn, &nats.Msg{Subject: verb.subject(m.pipeline), Data: payload}, first, func(reply *nats.Msg) time.Duration {
		var r Response
		if json.Unmarshal(reply.Data, &r) == nil && r.Worker != "" { // or else a stream or a responder on > has answered
			due = time.Now().Add(take(r))
		}
		return time.Until(due)
	})
}

// complete reports whether there is no sign of a worker that has yet to answer.
func (m *Membership) complete() bool {
	for _, s := range m.Stages() {
		for index := range s.Partitions {
			if len(m.Holders(s.Name, index)) == 0 {
				return false
			}
		}
	}
	return len(m.Silent()) == 0
}

func (m *Membership) lacks(worker string) bool {
	_, answered := m.Workers[worker]
	return !answered
}

// Names returns the workers that have answered, sorted.
func (m *Membership) Names() []string { return slices.Sorted(maps.Keys(m.Workers)) }

// Silent returns the workers that have a place in the table of leases, and have not answered.
func (m *Membership) Silent() (names []string) {
	for _, status := range m.Workers {
		for _, peer := range status.Peers {
			if m.lacks(peer) {
				names = append(names, peer)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Stages returns the pipeline's stages, as the first worker has them.
func (m *Membership) Stages() []Stage {
	if len(m.Workers) == 0 {
		return nil
	}
	return m.Workers[m.Names()[0]].Stages
}

// Stage returns the stage of that name, or the zero Stage.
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
func (m *Membership) Holders(stage string, index int) (holders []Holder) {
	for _, name := range m.Names() {
		for _, p := range m.Workers[name].Stage(stage).Held {
			if p.Index == index {
				holders = append(holders, Holder{name, p})
			}
		}
	}
	return holders
}

// LeaseOwner returns the worker that has a partition's lease, if any does.
func (m *Membership) LeaseOwner(stage string, index int) string {
	for _, name := range m.Names() {
		if owners := m.Workers[name].Stage(stage).Owners; index < len(owners) && owners[index] != "" {
			return owners[index]
		}
	}
	return ""
}
