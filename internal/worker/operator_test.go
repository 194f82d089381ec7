package worker_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/control"
)

const oneStage = `
name: two
topics:
  values: {subject: "values.{key}"}
  means:  {subject: "means.{key}"}
kernels:
  mean: {use: ewma, subscribes: [values], publishes: [means], params: {alpha: 0.5}}
`

// twoStages gives each key's running mean, which shows whether the second stage has kept its state.
const twoStages = `
name: two
topics:
  values: {subject: "values.{key}"}
  middle: {}
  means:  {subject: "means.{key}"}
stages:
  b: {partitions: 2}
kernels:
  first:  {use: ewma, stage: a, subscribes: [values], publishes: [middle], params: {alpha: 1}}
  second: {use: ewma, stage: b, subscribes: [middle], publishes: [means], params: {alpha: 0.5}, barriers: [done], timestamps: true}
`

// operator controls the pipeline two on a server of its own, and feeds it.
type operator struct {
	t      *testing.T
	url    string
	conn   *bus.Conn
	client *nats.Conn
	means  *nats.Subscription
}

func newOperator(t *testing.T, jetStream bool) *operator {
	var opts bus.ServerOptions
	if jetStream {
		opts.Data = t.TempDir()
	}
	s, err := bus.Serve(freePort, &opts)
	must(t, err)
	t.Cleanup(s.Close)
	return operatorAt(t, s.URL())
}

func operatorAt(t *testing.T, url string) *operator {
	conn, err := bus.Connect(url, bus.Options{})
	must(t, err)
	t.Cleanup(conn.Close)
	client := connect(t, url)
	return &operator{t, url, conn, client, subscribe(t, client, "means.*")}
}

func (o *operator) worker(pipeline string, opts worker.Options) *worker.Worker {
	opts.Server, opts.HTTP = o.url, freePort
	return run(o.t, pipeline, opts)
}

// members returns once so many workers have answered, which on a busy machine may take several calls.
func (o *operator) members(workers int) (members *control.Membership) {
	o.t.Helper()
	eventually.True(o.t, fmt.Sprint(workers, " workers answer"), func() bool {
		var err error
		members, err = control.FindWorkers(o.t.Context(), o.conn, "two")
		must(o.t, err)
		return len(members.Workers) == workers
	})
	return members
}

// command returns the outcomes and then the problems, in words.
func (o *operator) command(members *control.Membership, verb control.Verb, r control.Request) string {
	o.t.Helper()
	result, err := members.Send(o.t.Context(), verb, r)
	must(o.t, err)
	var words []string
	for _, a := range result.Responses {
		for _, outcome := range a.Outcomes {
			word := fmt.Sprintf("%s/%d %s", outcome.Stage, outcome.Partition, outcome.State)
			if outcome.StateLost {
				word += " empty"
			}
			if outcome.Dropped+outcome.Dead > 0 {
				word += fmt.Sprint(" less ", outcome.Dropped+outcome.Dead)
			}
			words = append(words, word)
		}
	}
	return strings.Join(append(slices.Sorted(slices.Values(words)), result.Problems...), ", ")
}

func (o *operator) send(value int) {
	must(o.t, o.client.Publish("values.k", fmt.Appendf(nil, `{"value":%d}`, value)))
	must(o.t, o.client.Flush())
}

func (o *operator) wantMean(want float64) {
	o.t.Helper()
	m, err := o.means.NextMsg(timeout)
	must(o.t, err)
	var got struct{ Mean float64 }
	if must(o.t, json.Unmarshal(m.Data, &got)); got.Mean != want {
		o.t.Fatalf("got %s, want the mean %v", m.Data, want)
	}
}

// results returns how many the server has sent, and have not been read.
func (o *operator) results() int {
	must(o.t, o.client.Flush())
	count, _, err := o.means.Pending()
	must(o.t, err)
	return count
}

func awaitSample(t *testing.T, w *worker.Worker, sample string) {
	t.Helper()
	eventually.True(t, "/metrics has "+sample, func() bool {
		metrics, err := fetch(w.HTTPURL() + "/metrics")
		must(t, err)
		return bytes.Contains(metrics, []byte("\n"+sample+"\n"))
	})
}

func readiness(w *worker.Worker) string {
	body, _ := fetch(w.HTTPURL() + "/ready") // a failure has a body too
	return strings.TrimSpace(string(body))
}
