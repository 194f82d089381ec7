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
	"github.com/nats-io/nats.go/micro"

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
	msg := &nats.Msg{Subject: verb.subject(m.pipeline), Header: nats.Header{headerSender: {localSender()}}, Data: payload}
	if verb.showsData() {
		msg.Reply = newInspectSubject(m.pipeline)
	}
	return requestMany(ctx, m.conn, msg, first, func(reply *nats.Msg) time.Duration {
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

// Result is what came of a command.
type Result struct {
	Responses []Response // of the workers that may run the stage, by name
	Problems  []string   // why it has not been carried out everywhere
}

// ErrNoWorkers says that no worker of the pipeline answers.
func (m *Membership) ErrNoWorkers() error {
	return fmt.Errorf("no worker of the pipeline %s answers on this server; check its name, and that the workers' logs do not say that control is off", m.pipeline)
}

// Send publishes a command to all the workers, and waits for the members that may run its stage.
// A worker that receives it carries it out, whether or not the others do.
//
// A barrier may span stages. It passes through one at a time, publishers first, and so follows the records.
func (m *Membership) Send(ctx context.Context, verb Verb, request Request) (result Result, err error) {
	if len(m.Workers) == 0 {
		return Result{}, m.ErrNoWorkers()
	}
	stages, err := request.Select(verb, m.Stages())
	if err != nil {
		return Result{}, err
	}
	for _, stage := range stages {
		request.Stage = stage.Name
		step, err := m.sendToStage(ctx, verb, request, stage)
		result = Result{append(result.Responses, step.Responses...), step.Problems}
		if err != nil || len(step.Problems) > 0 {
			return result, err
		}
	}
	return result, nil
}

func (m *Membership) sendToStage(ctx context.Context, verb Verb, request Request, stage Stage) (result Result, err error) {
	awaited := slices.DeleteFunc(m.Names(), func(name string) bool { return m.Workers[name].Stage(stage.Name).Mode == "" })
	if len(awaited) == 0 {
		return Result{Problems: []string{"no worker that answers may run the stage " + stage.Name + "; start one without --stage, or with that one"}}, nil
	}
	timeout := request.limit() + responseTimeout
	due := time.Now().Add(timeout)
	err = m.request(ctx, verb, request, timeout, func(r Response) time.Duration {
		if slices.Contains(awaited, r.Worker) || len(r.Outcomes) > 0 {
			result.Responses = append(result.Responses, r)
		}
		if awaited = slices.DeleteFunc(awaited, func(name string) bool { return name == r.Worker }); len(awaited) == 0 {
			return 0
		}
		return time.Until(due)
	})
	slices.SortFunc(result.Responses, func(a, b Response) int { return cmp.Compare(a.Worker, b.Worker) })
	if verb.SetsMode() { // a silent standby could take the stage over, and would not know
		awaited = append(awaited, m.Silent()...)
	}
	result.Problems = m.problems(result.Responses, stage, awaited)
	return result, err
}

func (m *Membership) problems(responses []Response, s Stage, missing []string) (problems []string) {
	for _, name := range missing {
		problems = append(problems, name+" did not answer, so it may not have obeyed")
	}
	reached := map[int]bool{}
	for _, r := range responses {
		if r.Error != "" {
			problems, missing = append(problems, r.Worker+": "+r.Error), append(missing, r.Worker)
		}
		for _, o := range r.Outcomes {
			if reached[o.Partition] = reached[o.Partition] || o.Stage == s.Name; o.Error != "" {
				problems = append(problems, fmt.Sprintf("%s/%d: %s", o.Stage, o.Partition, o.Error))
			}
		}
	}
	for index := range s.Partitions {
		reported := slices.ContainsFunc(m.Holders(s.Name, index), func(h Holder) bool { return slices.Contains(missing, h.Worker) })
		if !reached[index] && !reported {
			problems = append(problems, m.Unreached(s.Name, index))
		}
	}
	return problems
}

// Unreached says why no worker has answered for a partition.
func (m *Membership) Unreached(stage string, index int) string {
	if owner := m.LeaseOwner(stage, index); slices.Contains(m.Silent(), owner) {
		return fmt.Sprintf("%s/%d is leased to %s, which does not answer", stage, index, owner)
	}
	return fmt.Sprintf("%s/%d has no owner that answers", stage, index)
}

const (
	maxResponses = 4096 // the most workers that can answer at once

	// Nobody knows how many workers there are without leases, so a silence of this length ends the wait.
	quietPeriod     = 250 * time.Millisecond
	responseTimeout = 3 * time.Second // for the first answer, and for one that is known to be due
)

// requestMany sends a request, and hands each response to take, which returns how long to wait for the next.
// It returns when a wait has run out, or at once if nobody listens.
func requestMany(ctx context.Context, conn *bus.Conn, request *nats.Msg, first time.Duration, take func(*nats.Msg) time.Duration) error {
	js, err := conn.JetStream()
	if err != nil {
		return err
	}
	request.Reply = cmp.Or(request.Reply, js.Conn().NewInbox())
	responses := make(chan *nats.Msg, maxResponses)
	sub, err := conn.Subscribe(ctx, request.Reply, responses)
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	ctx, release := conn.Guard(ctx, func(subject string) bool { return subject == request.Subject })
	defer release()
	if err := conn.Publish(ctx, request); err != nil {
		return err
	}
	for wait := first; wait > 0; {
		select {
		case m := <-responses:
			if isNoResponders(m) {
				return nil
			}
			wait = take(m)
		case <-time.After(wait):
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// isNoResponders reports the server's answer to a request that nobody listens for.
func isNoResponders(m *nats.Msg) bool { return len(m.Data) == 0 && m.Header.Get("Status") == "503" }

// Discover returns the names of the pipelines whose workers answer, sorted.
func Discover(ctx context.Context, conn *bus.Conn) ([]string, error) {
	subject, _ := micro.ControlSubject(micro.PingVerb, serviceName, "") // fails only for an unknown verb
	found := map[string]bool{}
	err := requestMany(ctx, conn, &nats.Msg{Subject: subject}, responseTimeout, func(m *nats.Msg) time.Duration {
		var ping micro.Ping
		if json.Unmarshal(m.Data, &ping) == nil && ping.Metadata["pipeline"] != "" {
			found[ping.Metadata["pipeline"]] = true
		}
		return quietPeriod
	})
	return slices.Sorted(maps.Keys(found)), err
}
