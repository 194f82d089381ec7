// Package ringbustest runs a pipeline in a unit test.
//
//	func TestHeatIsReported(t *testing.T) {
//		p := ringbustest.Start(t, "pipeline.yaml")
//		p.Publish("sensors.boiler", Reading{Celsius: 20})
//		p.Publish("sensors.boiler", Reading{Celsius: 35})
//		p.Expect("alerts.boiler", Alert{Celsius: 35, Rise: 15})
//		p.ExpectNothing()
//	}
//
// Each pipeline gets a real NATS server and a clock of its own, so tests can be parallel.
// Every call returns once all stages have done all that they will do: nothing sleeps, and a
// missing output fails the test at once. Results wait, in order, until the test claims them.
//
// A payload is given in the shape that it has on the wire, as one of these:
//   - a Go value, such as a kernel's own message struct, a map, or a slice for a batch;
//   - a string of JSON;
//   - a []byte, which is published as it is.
//
// The first two are put into the topic's codec.
//
// A private topic has no subject, so write TOPIC.KEY in place of one, or TOPIC to read all its keys.
// Its records need to be claimed only once the test has read from it.
package ringbustest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/ringbus/ringbus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/tools/rig"
	"github.com/ringbus/ringbus/internal/worker"
)

// Reply stands for a subject where the answer to a [Pipeline.Request] is meant.
const Reply = rig.Reply

// Options configures a pipeline under test. The zero value is ready to use.
type Options struct {
	// Text is the pipeline. The path then only names it, and is not opened.
	Text string
	// Vars gives values for ${NAME}. A name that it lacks is looked up in the environment.
	// One that the pipeline never reads fails the test.
	Vars map[string]string
	// Clock is the time at the start. The default is 2025-01-01T00:00:00Z.
	Clock time.Time
	// Tolerance is by how much a number may differ from the one expected. The default is 0.
	Tolerance float64
	// Backend runs every stage, whichever the file names. The default is go if all
	// kernels are stock or registered with package ringkernel, and otherwise native.
	Backend ringbus.Backend
}

// Pipeline is a pipeline under test. Call its methods from the test's goroutine; each ends the test if it fails.
type Pipeline struct {
	t    testing.TB
	rig  *rig.Rig
	path string
}

// Start is [Options.Start] with the defaults.
func Start(t testing.TB, path string) *Pipeline {
	t.Helper()
	return Options{}.Start(t, path)
}

// Start runs every stage and partition of a pipeline file until the test ends.
// A dead letter that has not been claimed by then fails the test.
func (o Options) Start(t testing.TB, path string) *Pipeline {
	t.Helper()
	checked, err := o.load(path)
	must(t, err)
	backend := worker.Auto
	if err := backend.Set(string(cmp.Or(o.Backend, ringbus.Auto))); err != nil {
		t.Fatalf("there is no backend %q; %v", o.Backend, err)
	}
	r, err := rig.Start(t.Context(), checked, rig.Options{Backend: backend, Start: o.Clock, Tolerance: o.Tolerance, Log: t.Output()})
	if err != nil && backend == worker.Auto && rig.BackendFor(checked, backend) == worker.Native {
		err = fmt.Errorf("%w\na kernel file needs no compiler once it is given to ringkernel.Register", err)
	}
	must(t, err)
	t.Cleanup(func() {
		t.Helper()
		var unclaimed error
		if !t.Failed() {
			unclaimed = r.ExpectNoDead()
		}
		if err := cmp.Or(unclaimed, r.Close()); err != nil {
			t.Error(err)
		}
	})
	return &Pipeline{t, r, path}
}

func (o Options) load(path string) (p *plan.Plan, err error) {
	vars := rig.Variables{Values: o.Vars}
	if opts := vars.PlanOptions(); o.Text != "" {
		p, err = plan.Parse(path, []byte(o.Text), opts)
	} else {
		p, err = plan.Load(path, opts)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Vars)) {
		err = cmp.Or(err, vars.CheckRead(name))
	}
	return p, err
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// RunCases runs the cases of a file for "worker test" as subtests. Registered kernels need no compiler there either.
func RunCases(t *testing.T, path string) {
	t.Helper()
	suite, err := rig.LoadSuite(path)
	must(t, err)
	for _, c := range suite.Cases {
		t.Run(c.Name, func(t *testing.T) {
			t.Helper()
			failure, err := suite.Run(t.Context(), c, worker.Auto, t.Output())
			must(t, err)
			if failure != nil {
				t.Errorf("\n%s", failure)
			}
		})
	}
}

// Reload reads the pipeline's files again, as "worker ctl reload" does, and keeps the state. A refusal fails the test.
// Of o, only Text and Vars count, and they replace those of the start.
func (p *Pipeline) Reload(o Options) {
	p.t.Helper()
	next, err := o.load(p.path)
	must(p.t, err)
	must(p.t, p.rig.Reload(p.t.Context(), next))
}

// Publish sends a payload to a subject that one of the pipeline's inputs reads, or to the subscribers of a private topic.
func (p *Pipeline) Publish(subject string, payload any) {
	p.t.Helper()
	must(p.t, p.rig.Publish(subject, p.payload(payload, true)))
}

// Request is [Pipeline.Publish] with a reply subject. Claim the answer as a message on [Reply];
// an empty one equals nil. A request that fails leaves only its dead letter.
func (p *Pipeline) Request(subject string, payload any) {
	p.t.Helper()
	must(p.t, p.rig.Request(subject, p.payload(payload, true)))
}

// Delete deletes the key of an input's subject, as a bucket does. A lookup loses that row.
func (p *Pipeline) Delete(subject string) {
	p.t.Helper()
	must(p.t, p.rig.Delete(subject))
}

// Compress has the payloads of later calls of Publish and Request compressed, and sent with that
// Content-Encoding: "gzip", "zstd" or "none". It does not apply to private topics.
func (p *Pipeline) Compress(encoding string) {
	p.t.Helper()
	must(p.t, p.rig.Compress(encoding))
}

func (p *Pipeline) payload(value any, omitEmpty bool) rig.Payload {
	p.t.Helper()
	switch value := value.(type) {
	case []byte:
		return rig.Payload{Data: value, Verbatim: true}
	case string:
		return rig.Payload{Data: []byte(value)}
	}
	data, err := rig.Marshal(value, omitEmpty)
	must(p.t, err)
	return rig.Payload{Data: data}
}

// Expect claims the next message on a subject, which may have wildcards, and compares it with want.
// Fields that want does not have are not compared.
func (p *Pipeline) Expect(subject string, want any) {
	p.t.Helper()
	must(p.t, p.rig.Expect(subject, p.payload(want, false).Data))
}

// Next claims the next message on a subject, which may have wildcards, and returns it as a T.
func Next[T any](p *Pipeline, subject string) T {
	p.t.Helper()
	m, err := p.rig.Next(subject)
	must(p.t, err)
	return as[T](p.t, m)
}

// All is [Next] for every message that waits on a subject. There may be none.
func All[T any](p *Pipeline, subject string) (all []T) {
	p.t.Helper()
	messages, err := p.rig.All(subject)
	must(p.t, err)
	for _, m := range messages {
		all = append(all, as[T](p.t, m))
	}
	return all
}

func as[T any](t testing.TB, m rig.Message) T {
	t.Helper()
	value, err := rig.Unmarshal[T](m.Data)
	if err != nil {
		t.Fatalf("%s is not a %T: %v", m, value, err)
	}
	return value
}

// DeadLetter is a record that could not be handled.
type DeadLetter struct {
	Subject string // that it came on
	Reason  string // a stable code, a colon, and the cause in words
	Payload []byte
}

// ExpectDead claims the next dead letter, whose reason must contain a text: its code, or words from its cause.
func (p *Pipeline) ExpectDead(reason string) DeadLetter {
	p.t.Helper()
	m, err := p.rig.ExpectDead(reason)
	must(p.t, err)
	return DeadLetter{Subject: m.Subject, Reason: m.Dead, Payload: m.Data}
}

// ExpectNothing checks that every output, reply and dead letter so far has been claimed.
func (p *Pipeline) ExpectNothing() {
	p.t.Helper()
	must(p.t, p.rig.ExpectNothing())
}

// Advance moves the clock on, through each tick that becomes due. The clock stands still otherwise.
func (p *Pipeline) Advance(d time.Duration) {
	p.t.Helper()
	must(p.t, p.rig.Advance(d))
}

// Now reads the clock that kernels see as c.Now().
func (p *Pipeline) Now() time.Time { return p.rig.Now() }

// URL returns the server's address, for code under test that has a connection
// of its own. Flush that connection before you expect its messages' results.
func (p *Pipeline) URL() string { return p.rig.URL() }
