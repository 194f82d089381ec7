package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/examples/nexmark"
	"github.com/ringbus/ringbus/examples/nexmark/generator"
)

const (
	nexmarkSeed   = 1
	nexmarkStream = "NEXMARK"

	// The fewest events of a run, which give every query a result.
	minNexmarkEvents = 20_000
	// A worker may be this many messages further behind than its results show. With the 10 s of events
	// between two results of q7, that is 25 MB, so its input queue never overflows.
	nexmarkWindow = 512
)

// nexmarkRun is a query over a fixed number of events. Its results are too few, and too uneven, to time a part of it.
type nexmarkRun struct {
	query   nexmark.Query
	events  int // that are generated, of which the query reads only those of its inputs
	answers func() (nexmarkAnswers, error)
}

// nexmarkAnswers is what the hand-written query makes of a run's messages. A test compares that query with DuckDB's.
type nexmarkAnswers struct {
	results map[string]int // how often each must come, by its JSON
	due     []int          // how many the first i messages complete
	read    int            // events in the messages
}

func newNexmarkRun(q nexmark.Query, events float64) *nexmarkRun {
	r := &nexmarkRun{query: q, events: max(int(events), minNexmarkEvents)}
	r.answers = sync.OnceValues(r.answer)
	return r
}

func (r *nexmarkRun) answer() (nexmarkAnswers, error) {
	a, answer := nexmarkAnswers{results: map[string]int{}, due: []int{0}}, handWritten[r.query.Name](r.query)
	for subject, payload := range generator.Messages(nexmarkSeed, r.events, r.query.Inputs...) {
		var results []json.RawMessage
		array, err := answer(subject, payload)
		if array != nil {
			err = json.Unmarshal(array, &results)
		}
		if err != nil {
			return a, err
		}
		for _, result := range results {
			a.results[string(result)]++
		}
		a.due, a.read = append(a.due, a.due[len(a.due)-1]+len(results)), a.read+countJSON(payload)
	}
	return a, nil
}

// load makes the messages anew for each turn, since those of all queries would be too many to keep.
func (r *nexmarkRun) load() load {
	var messages []nats.Msg
	for subject, payload := range generator.Messages(nexmarkSeed, r.events, r.query.Inputs...) {
		messages = append(messages, nats.Msg{Subject: subject, Data: payload})
	}
	answers, _ := r.answers() // the trial reports the error
	awaited := maps.Clone(answers.results)
	return load{
		records: generator.Batch, minWindow: nexmarkWindow, maxWindow: nexmarkWindow, subject: r.query.Results(),
		message: func(i int) (string, []byte) { return messages[i].Subject, messages[i].Data },
		due:     func(sent int) int { return answers.due[sent] },
		check: func(_, payload []byte, _ int) error {
			var results []json.RawMessage
			err := json.Unmarshal(payload, &results)
			for _, result := range results {
				if awaited[string(result)]--; awaited[string(result)] < 0 {
					return fmt.Errorf("%s is not among the query's answers, or came too often", result)
				}
			}
			return err
		},
	}
}

func (r *nexmarkRun) ringbus() processSpec {
	pipeline, _ := nexmark.Files.ReadFile(r.query.Name + ".yaml") // every query has one
	spec := ringbusSpec(string(pipeline))
	spec.Query = r.query
	return spec
}

func (r *nexmarkRun) byHand() processSpec { return processSpec{Role: roleNexmark, Query: r.query} }

// trial lets drive get all the results from a worker, and return what the worker had used before its first event.
func (r *nexmarkRun) trial(spec processSpec, drive func(ctx context.Context, t *turn, messages int) usage) *trial {
	return &trial{name: r.query.Name + ", " + string(spec.Role), newLoad: r.load, spec: spec, run: func(ctx context.Context, t *turn) sample {
		answers, err := r.answers()
		if t.failIf(err); err != nil {
			return sample{}
		}
		before := drive(ctx, t, len(answers.due)-1)
		if t.awaitResults(ctx); ctx.Err() != nil { // there may be no worker
			return sample{}
		}
		after := t.worker().usage()
		t.stopAndVerify(ctx)
		return sample{cpuSeconds: (after.cpu - before.cpu).Seconds() / float64(answers.read), mebibytes: after.mebibytes}
	}}
}

// liveTrial sends the events to a worker that is ready, as fast as it takes them.
func (r *nexmarkRun) liveTrial(spec processSpec) *trial {
	return r.trial(spec, func(ctx context.Context, t *turn, messages int) usage {
		before := t.worker().usage()
		for ctx.Err() == nil && t.sent < messages {
			t.failIf(t.step(ctx, messages-t.sent))
		}
		return before
	})
}

// backfillTrial stores all the events in a stream, and then starts a worker that reads them from there. Its CPU time includes its start.
func (r *nexmarkRun) backfillTrial() *trial {
	spec := r.ringbus()
	spec.Pipeline = strings.ReplaceAll(spec.Pipeline, "event_time:", "stream: "+nexmarkStream+", event_time:")
	backfill := r.trial(spec, func(ctx context.Context, t *turn, messages int) usage {
		t.failIf(t.store(ctx, r.query.Inputs, messages))
		t.startWorker(ctx)
		return usage{}
	})
	backfill.startsWorker = true
	return backfill
}

// store sends messages to a new stream, and waits for each to be stored.
func (d *driver) store(ctx context.Context, subjects []string, messages int) error {
	js, err := jetstream.New(d.sender, jetstream.WithDefaultTimeout(time.Minute))
	if err == nil {
		_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: nexmarkStream, Subjects: subjects})
	}
	for ; err == nil && d.sent < messages; d.sent++ {
		subject, payload := d.message(d.sent)
		_, err = js.Publish(ctx, subject, payload)
	}
	return err
}
