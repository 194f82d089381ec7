package plan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/plan"
)

const inAndOut = "name: p\ntopics: {in: {subject: in}, out: {subject: out}}\nkernels:\n"

func TestAPipelineOverridesADirectiveAndBothADomain(t *testing.T) {
	directive := lang.Options{
		Mode: lang.Event, MaxIterations: 9, Processing: lang.Batch, Linger: 3 * time.Millisecond, InputQueue: 256,
		Domain: "general", Timestamps: true, Barriers: []string{"hour", "shift"}, CUDA: "handler.cu",
	}
	for options, change := range map[string]func(*lang.Options){
		"stage: main":              func(*lang.Options) {},
		"domain: spatial":          func(o *lang.Options) { o.Domain, o.MaxBatch, o.OutputQueue = "spatial", 4096, 8192 },
		"queue: 8":                 func(o *lang.Options) { o.InputQueue, o.OutputQueue = 8, 8 },
		"mode: persistent":         func(o *lang.Options) { o.Mode, o.MaxIterations = lang.Persistent, 0 },
		"processing: continuous":   func(o *lang.Options) { o.Processing, o.MaxBatch, o.Linger = lang.Continuous, 1, 0 },
		"backends: go":             func(o *lang.Options) { o.Backends, o.CUDA = []string{"go"}, "" },
		`barriers: [], cuda: ""`:   func(o *lang.Options) { o.Barriers, o.CUDA = nil, "" },
		`cuda: 'tuned\handler.cu'`: func(o *lang.Options) { o.CUDA = `tuned\handler.cu` },
		"timestamps: false, consistency: sequential, messaging: host": func(o *lang.Options) {
			o.Timestamps, o.Sequential, o.Messaging = false, true, lang.MessagingHost
		},
	} {
		want := directive
		change(&want)
		k := mustParse(t, inAndOut+"  k: {use: ./tuned/tuned.go:Tuned, subscribes: in, publishes: out, "+options+"}").Stages[0].Graph.Kernels[0]
		if diff := cmp.Diff(want, k.Options); diff != "" || k.MaxBatch != want.MaxBatch {
			t.Errorf("%s: MaxBatch is %d (-want +got):\n%s", options, k.MaxBatch, diff)
		}
		if strings.HasPrefix(k.CUDASource, "// Lint reads") != (want.CUDA != "") {
			t.Errorf("%s: the device handler is %q", options, k.CUDASource)
		}
	}
}

func TestQueuesSizeTheRings(t *testing.T) {
	s := mustParse(t, inAndOut+`
  a: {use: ewma, subscribes: in, publishes: {out: []}, input_queue: 50000, output_queue: 16}
  b: {use: ewma, subscribes: kernel:a, publishes: out, input_queue: 100, output_queue: 4, max_output_bytes: 1KB}
  c: {use: ewma, subscribes: in, publishes: out, rename: {value: other}, queue: 32, max_input_bytes: 1KiB}
`).Stages[0]
	var slots []uint32
	for _, r := range must(executor.NewLayout(s.Graph)).Rings[:len(s.Graph.Rings)] {
		slots = append(slots, r.Mask+1)
	}
	if diff := cmp.Diff([]uint32{65536, 65536, 128, 4, 32}, slots); diff != "" {
		t.Errorf("the slots of %q (-want +got):\n%s", wiring(s), diff)
	}
	if len(s.Outputs) != 1 || s.Inputs[0].MaxBytes != 1024 || s.Outputs[0].MaxBytes != 1000 {
		t.Errorf("the limits are in %+v and %+v", s.Inputs, s.Outputs)
	}
}

// forbidding returns the name of a kernel that does not allow the backend, or "" if all do.
func forbidding(s *plan.Stage, backend string) string {
	for _, k := range s.Graph.Kernels {
		if !k.Options.Allows(backend) {
			return k.Name
		}
	}
	return ""
}

func TestBackendsHoldExceptInTests(t *testing.T) {
	const src = inAndOut + `
  a: {use: ewma, subscribes: in, publishes: out, backends: [cuda, native]}
  b: {use: ewma, subscribes: in, publishes: out, backends: [native, go]}`
	s, tested := mustParse(t, src).Stages[0], must(plan.Parse("p.yaml", []byte(src), plan.Options{AnyBackend: true})).Stages[0]
	for backend, want := range map[string]string{"cuda": "b", "native": "", "go": "a"} {
		if forbidding(s, backend) != want || forbidding(tested, backend) != "" {
			t.Errorf("%s is forbidden by %q, and in a test by %q; want %q and none", backend, forbidding(s, backend), forbidding(tested, backend), want)
		}
	}
}

func TestEitherEndMakesADirectLink(t *testing.T) {
	want := plan.Topic{Name: "a:next", Publishers: []plan.Port{{Kernel: "a"}}, Subscribers: []plan.Port{{Kernel: "next"}}}
	for _, ends := range [][2]string{
		{"ewma, publishes: [kernel:next]", ""},
		{"ewma", ", subscribes: [kernel:a]"},
		{"ewma, publishes: [kernel: next]", ", subscribes: {value: kernel:a}, stage: late"},
		{"./tuned/tuned.go:Linked", ""},
	} {
		p := mustParse(t, inAndOut+"  next: {use: ewma, publishes: out"+ends[1]+"}\n  a: {subscribes: in, use: "+ends[0]+"}")
		if diff := cmp.Diff([]plan.Topic{want}, p.Topics[2:]); diff != "" || p.Warnings != nil {
			t.Errorf("%q warns of %v (-want +got):\n%s", ends, p.Warnings, diff)
		}
	}
	if p := mustParse(t, inAndOut+"  a: {use: ./tuned/tuned.go:Linked, subscribes: in, publishes: out}"); len(p.Topics) != 2 {
		t.Errorf("publishes does not replace the directive's link: %+v", p.Topics)
	}
}
