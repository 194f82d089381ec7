package bench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/internal/worker/lifecycle"
	"github.com/ringbus/ringbus/internal/worker/reload"
)

const (
	pipelineFile = "bench.yaml" // what a worker reads at a reload
	weightsFile  = "reloaded.onnx"

	reloadsInATurn = 5
	probeGap       = time.Millisecond
	probesAround   = 20     // before a reload is ordered, and after it has ended
	maxProbes      = 60_000 // for one reload
)

func reloadRows(size float64) group {
	keys := max(int(1e6*size)/keyedRecords, 1) * keyedRecords
	pause, snapshot := func(s sample) float64 { return s.median / 1e3 }, func(s sample) float64 { return s.seconds * 1e3 }
	brief, stored := target{AtMost: 100, Aim: 10}, reloading{keys: keys, durable: true}.trial()
	return group{name: "reload", rows: []row{
		compare("reload-params", fmt.Sprintf("The pause for new parameters, with %s keys", rounded(float64(keys))), "ms", pause, reloading{keys: keys}.trial(), nil, everywhere(brief)),
		{
			name: "reload-weights", measure: "The same for a network's 410,000 weights", unit: "ms", runsModel: true,
			ours: operand{reloading{keys: keys, weights: true}.trial(), pause}, targets: targets{worker.Native: brief, worker.CUDA: brief},
		},
		{
			name: "reload-durable", measure: "The pause for new parameters when durable ÷ one snapshot", unit: "ms",
			ours: operand{stored, pause}, baseline: operand{stored, snapshot}, targets: everywhere(target{AtMost: 1.5, Aim: 1.1}),
		},
	}}
}

// reloading is a stage with many keys, whose parameter or model changes from one version to the next.
type reloading struct {
	keys             int
	durable, weights bool
}

func (r reloading) alpha(version int) float64 {
	if r.weights {
		return ewmaAlpha
	}
	return ewmaAlpha * float64(1+version)
}

func (r reloading) pipeline(version int) string {
	topics, kernels := "", ""
	if r.weights {
		topics = "  rows: {subject: rows}\n  scores: {subject: out.scores}\n"
		kernels = fmt.Sprintf("  score: {use: ./%s, subscribes: [rows], publishes: [scores]}\n", weightsFile)
	}
	return fmt.Sprintf(`
name: %s
durable: %t
topics:
  readings: {subject: census, key: id}
  means: {subject: out.means, batch: %d}
%skernels:
  mean: {use: ewma, subscribes: [readings], publishes: [means], max_keys: %d, params: {alpha: %v}}
%s`, pipelineName, r.durable, keyedRecords, topics, r.keys, r.alpha(version), kernels)
}

// reloadLoad fills the keys, and sends single probes across each reload. Every result must be
// that of a version which can have been running when its message was sent, and versions never go back.
type reloadLoad struct {
	reloading
	probing  bool
	messages []sentMessage
	results  []int // that the first so many messages give

	oldest, newest int // the versions that may handle the next message

	network     network
	row         []byte    // a probe for it
	predictions []float32 // of that row, by version

	text      []byte
	records   int // sent to the keys
	means     []float64
	keyed     []int // the messages for those that are not yet checked, and the same for the model
	scored    []int
	inMessage int // the records of keyed[0] that are checked
	checked   int // records of the keys
	version   int // the lowest that the results so far allow
}

type sentMessage struct{ records, oldest, newest int }

func (l *reloadLoad) load() load {
	return load{
		records: keyedRecords, minWindow: 4, maxWindow: 64, subject: "out.*", message: l.message, check: l.check,
		due: func(messages int) int { // those that are not yet sent fill keys
			sent := min(messages, len(l.messages))
			return l.results[sent] + (messages-sent)*keyedRecords
		},
	}
}

func (l *reloadLoad) message(i int) (string, []byte) {
	records := keyedRecords
	if l.probing {
		records = 1
	}
	l.messages, l.results = append(l.messages, sentMessage{records, l.oldest, l.newest}), append(l.results, l.results[i]+records)
	if l.probing && l.weights {
		l.scored = append(l.scored, i)
		return "rows", l.row
	}
	l.text, l.keyed = l.text[:0], append(l.keyed, i)
	for range records {
		l.text = strconv.AppendInt(append(l.text, `{"id":`...), int64(l.records%l.keys), 10)
		l.text = append(strconv.AppendInt(append(l.text, `,"value":`...), int64(l.records%payloadCount), 10), "}\n"...)
		l.records++
	}
	return "census", l.text
}

func (l *reloadLoad) check(subject, payload []byte, _ int) error {
	if string(subject) == "out.scores" {
		var got struct{ Prediction float64 }
		if err := json.Unmarshal(payload, &got); err != nil || len(l.scored) == 0 {
			return cmp.Or(err, errNotSent)
		}
		m := l.messages[l.scored[0]]
		l.scored = l.scored[1:]
		return l.match(m, got.Prediction, 1e-3, func(version int) float64 { return float64(l.predictions[version]) })
	}
	return eachMean(payload, func(got valueAndMean) error {
		if len(l.keyed) == 0 {
			return errNotSent
		}
		m, n := l.messages[l.keyed[0]], l.checked
		if l.checked, l.inMessage = n+1, l.inMessage+1; l.inMessage == m.records {
			l.keyed, l.inMessage = l.keyed[1:], 0
		}
		value, before := float64(n%payloadCount), l.means[n%l.keys]
		if l.means[n%l.keys] = got.Mean; n < l.keys {
			before = value
		}
		return l.match(m, got.Mean, 1e-9, func(version int) float64 { return before + l.alpha(version)*(value-before) })
	})
}

func (l *reloadLoad) match(m sentMessage, got, tolerance float64, under func(version int) float64) error {
	for version := max(l.version, m.oldest); version <= m.newest; version++ {
		if math.Abs(got-under(version)) < tolerance {
			l.version = version
			return nil
		}
	}
	return fmt.Errorf("%v is the result of no version from %d on, the first of which gives %v", got, max(l.version, m.oldest), under(max(l.version, m.oldest)))
}

// write puts a version's files in place. Versions are written in order.
func (l *reloadLoad) write(bed *testbed, version int) error {
	if l.weights {
		input := randomRows(1, 32, 1)[0]
		if version == 0 {
			l.network = newNetwork([]int{len(input), 512, 512, 256, 1})
			l.row, _ = json.Marshal(map[string][]float32{"x": input}) // the numbers are finite
		}
		for _, layer := range l.network {
			for _, row := range layer.weights {
				for i := range row {
					row[i] *= 1.01
				}
			}
		}
		l.network[len(l.network)-1].biases[0]++
		l.predictions = append(l.predictions, l.network.predict(input)[0])
		if err := os.WriteFile(bed.path(weightsFile), l.network.onnx(), 0o600); err != nil {
			return err
		}
	}
	return os.WriteFile(bed.path(pipelineFile), []byte(l.pipeline(version)), 0o600)
}

// trial gives the median of its reloads' pauses and, if durable, the seconds of one snapshot.
func (r reloading) trial() *trial {
	var l *reloadLoad
	tr := &trial{name: "reload", spec: ringbusSpec(r.pipeline(0)), newLoad: func() load { return l.load() }}
	tr.prepare = func(_ context.Context, bed *testbed) error {
		l = &reloadLoad{reloading: r, results: []int{0}, means: make([]float64, r.keys)}
		return l.write(bed, 0)
	}
	tr.run = func(ctx context.Context, t *turn) (s sample) {
		conn, err := bus.Borrow(t.sender, bus.Options{})
		if t.failIf(err); err != nil {
			return s
		}
		defer conn.Close()
		workers, err := control.FindWorkers(ctx, conn, pipelineName)
		t.failIf(err)
		var pauses, drains, emptyDrains [reloadsInATurn]time.Duration
		for i := 0; r.durable && i < reloadsInATurn && ctx.Err() == nil; i++ {
			emptyDrains[i] = timeDrain(ctx, t, workers)
		}
		t.feed(ctx, r.keys)
		for i := 0; i < reloadsInATurn && ctx.Err() == nil; i++ {
			for n := 0; r.durable && n < 2; n++ { // so the drain that counts follows a launch, as the reload does, and finds the heap alike
				l.probeDuring(ctx, t, func() { drains[i] = timeDrain(ctx, t, workers) })
			}
			t.failIf(l.write(t.testbed, i+1))
			pauses[i] = l.timeReload(ctx, t, workers)
		}
		s.median = middle(pauses[:]).Seconds() * 1e6
		s.seconds = max(middle(drains[:])-middle(emptyDrains[:]), probeGap).Seconds() // with few keys, noise can exceed the difference
		t.feed(ctx, r.keys)                                                           // every key's result shows that its state is whole
		t.stopAndVerify(ctx)
		return s
	}
	return tr
}

func middle(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}

// timeReload returns the pause that a client sees while worker ctl reload runs.
func (l *reloadLoad) timeReload(ctx context.Context, t *turn, workers *control.Membership) time.Duration {
	l.newest++
	return l.probeDuring(ctx, t, func() {
		outcome, err := workers.Reload(ctx, 0)
		if t.failIf(err); err == nil && outcome.Result != reload.Reloaded {
			t.failIf(fmt.Errorf("the reload's result is %s: %s", outcome.Result, outcome.Reason))
		}
	})
}

// probeDuring returns the longest that a probe waited for its result, from when it was due, while do ran. The newest version must run after that.
func (l *reloadLoad) probeDuring(ctx context.Context, t *turn, do func()) (longest time.Duration) {
	l.probing = true
	defer func() { l.probing = false }()
	t.failIf(t.verify())
	t.results.recordArrivals(maxProbes)
	began, first, ended := time.Now(), t.sent, make(chan struct{})
	probe := func(count int) {
		t.failIf(t.pace(ctx, began.Add(time.Duration(t.sent-first)*probeGap), probeGap, count, 1))
	}
	probe(probesAround)
	go func() { defer close(ended); do() }()
	for !lifecycle.Reached(ended) && ctx.Err() == nil {
		probe(probesAround)
	}
	l.oldest = l.newest
	probe(probesAround)
	t.awaitResults(ctx)
	arrivals, probes := t.results.times(), 0
	for subject, payload := range t.results.take() { // the results of probes that waited together come in one batch
		if len(arrivals) > 0 {
			longest, arrivals = max(longest, arrivals[0].Sub(began.Add(time.Duration(probes+1)*probeGap))), arrivals[1:]
		}
		probes += countJSON(payload)
		t.failIf(l.check(subject, payload, t.sent))
	}
	return longest
}

// timeDrain returns how long a drain takes to commit, and then launches the stage again.
// That is one snapshot, if there is any state, and the time for the order and for finding the end of the log.
func timeDrain(ctx context.Context, t *turn, workers *control.Membership) (took time.Duration) {
	order := func(verb control.Verb) {
		result, err := workers.Send(ctx, verb, control.Request{Timeout: control.Seconds(stallTimeout.Seconds())})
		if t.failIf(err); len(result.Problems) > 0 {
			t.failIf(errors.New(strings.Join(result.Problems, "; ")))
		}
	}
	commits, err := t.receiver.SubscribeSync(names.Commit(pipelineName, "main", 0))
	if t.failIf(errors.Join(err, t.receiver.Flush())); ctx.Err() != nil {
		return 0
	}
	defer func() { _ = commits.Unsubscribe() }() // fails only if it has ended already
	began, drained := time.Now(), make(chan struct{})
	go func() { defer close(drained); order(control.Drain) }()
	for took == 0 && ctx.Err() == nil {
		m, err := commits.NextMsgWithContext(ctx)
		if t.failIf(err); err == nil && bytes.Contains(m.Data, []byte(`"stopped":true`)) {
			took = time.Since(began)
		}
	}
	<-drained
	order(control.Launch)
	return took
}
