package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/ringkernel"
)

// withSteppers compiles the kernels of these tests into a worker.
const withSteppers = "RINGBUS_TEST_STEPPERS"

//go:embed reload_kernel_test.go
var steppersSource []byte

func init() {
	if os.Getenv(withSteppers) == "" {
		return
	}
	if err := errors.Join(
		ringkernel.Register("stepper", "steppers.go", steppersSource, ringkernel.Stateful((*Stepper).OnRecord)),
		ringkernel.Register("wide_stepper", "steppers.go", steppersSource, ringkernel.Stateful((*WideStepper).OnRecord)),
		ringkernel.Register("forgetter", "steppers.go", steppersSource, ringkernel.Stateful((*Forgetter).OnRecord)),
	); err != nil {
		panic(err)
	}
}

const (
	oneStepper = `name: steps
stages: {main: {partitions: 2}}
topics:
  in: {subject: "in.{key}"}
  out: {subject: "out.{key}"}
kernels:
  last: {use: ./steppers.go:Stepper, subscribes: [in], publishes: [out], params: {step: 1}}
`
	twoSteppers = `name: steps
stages: {front: {partitions: 2}, main: {partitions: 2}}
topics:
  in: {subject: "in.{key}"}
  mid: {}
  out: {subject: "out.{key}"}
kernels:
  first: {use: ./steppers.go:Stepper, stage: front, subscribes: [in], publishes: [mid], params: {step: 1}}
  last: {use: ./steppers.go:Stepper, subscribes: [mid], publishes: [out], params: {step: 1}}
`
	durably   = "durable: true\n"
	tallyKeys = 8
)

// steppers is a pipeline under a steady load, whose files a user edits.
type steppers struct {
	t       *testing.T
	url     string
	client  *nats.Conn
	js      jetstream.JetStream // nil unless the pipeline is durable
	file    string
	backend string

	mu      sync.Mutex
	sent    int
	results map[string][]Steps
}

func newSteppers(t *testing.T, pipeline string, withJetStream bool) *steppers {
	t.Parallel()
	opts := &bus.ServerOptions{}
	if withJetStream {
		opts.Data, opts.NoSync = t.TempDir(), true
	}
	server, err := bus.Serve("127.0.0.1:0", opts)
	must(t, err)
	t.Cleanup(server.Close)
	s := &steppers{t: t, url: server.URL(), client: connect(t, server.URL()), backend: "go", results: map[string][]Steps{}}
	if s.file = s.copyOf(pipeline); strings.Contains(pipeline, durably) {
		s.js, err = jetstream.New(s.client, jetstream.WithDefaultTimeout(timeout))
	} else {
		_, err = s.client.Subscribe("out.*", func(m *nats.Msg) { s.note(m.Subject, m.Data) })
	}
	must(t, err)
	return s
}

// copyOf writes a pipeline and its kernels to a folder of their own.
func (s *steppers) copyOf(pipeline string) (file string) {
	file = writeFile(s.t, "steps.yaml", pipeline)
	must(s.t, os.WriteFile(filepath.Join(filepath.Dir(file), "steppers.go"), steppersSource, 0o600))
	return file
}

func (s *steppers) note(subject string, payload []byte) {
	var result Steps
	if err := json.Unmarshal(payload, &result); err != nil {
		s.t.Error(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.results[subject] = append(s.results[subject], result)
}

func (s *steppers) worker(file string, flags ...string) *exec.Cmd {
	cmd := workerCommand(file, append([]string{"--backend", s.backend, "--server", s.url}, flags...)...)
	cmd.Env = append(cmd.Env, withSteppers+"=1")
	return cmd
}

func (s *steppers) start(flags ...string) *process { return start(s.t, s.worker(s.file, flags...)) }

func (s *steppers) editFile(file string, oldnew ...string) {
	saveText(s.t, file, strings.NewReplacer(oldnew...).Replace(readText(s.t, file)))
}

func (s *steppers) edit(oldnew ...string) { s.editFile(s.file, oldnew...) }

func (s *steppers) launchCtl(args ...string) *process {
	cmd := exec.Command("worker", append(append([]string{"ctl"}, args...), "--pipeline", s.file, "--server", s.url)...)
	cmd.Env = s.worker("").Env
	return launch(s.t, cmd)
}

// ctl runs a command, and checks its exit status and some of what it prints.
func (s *steppers) ctl(verb string, status int, parts ...string) string {
	s.t.Helper()
	p := s.launchCtl(strings.Fields(verb)...)
	p.wantExit(status)
	for _, part := range parts {
		if !strings.Contains(p.printed.String(), part) {
			s.t.Fatalf("ctl %s does not print %q", verb, part)
		}
	}
	return p.printed.String()
}

func versionOf(t *testing.T, file string) string {
	p, err := plan.Load(file, plan.Options{})
	must(t, err)
	return p.Version().Digest()
}

// send publishes one record for each key.
func (s *steppers) send() {
	for key := range tallyKeys {
		var err error
		if subject := fmt.Sprint("in.k", key); s.js != nil {
			_, err = s.js.Publish(context.WithoutCancel(s.t.Context()), subject, []byte(`{"step":0}`))
		} else {
			err = s.client.Publish(subject, []byte(`{"step":0}`))
		}
		if err != nil {
			s.t.Error(err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent++
}

// keepSending sends until stop is called.
func (s *steppers) keepSending() (stop func()) {
	stopped := make(chan struct{})
	var sender sync.WaitGroup
	sender.Go(func() {
		pace := time.NewTicker(10 * time.Millisecond)
		defer pace.Stop()
		for {
			select {
			case <-pace.C:
				s.send()
			case <-stopped:
				return
			}
		}
	})
	stop = sync.OnceFunc(func() { close(stopped); sender.Wait() })
	s.t.Cleanup(stop)
	return stop
}

// readLog has a durable pipeline's results noted. A worker must have made its stream.
func (s *steppers) readLog() {
	if s.js == nil {
		return
	}
	consumer, err := s.js.OrderedConsumer(s.t.Context(), "RING_steps", jetstream.OrderedConsumerConfig{FilterSubjects: []string{"out.*"}})
	must(s.t, err)
	reading, err := consumer.Consume(func(m jetstream.Msg) { s.note(m.Subject(), m.Data()) })
	must(s.t, err)
	s.t.Cleanup(reading.Stop)
}

// wantStep sends more, and checks that a version with that step handles it. Every record so far must have had one result, with the state of all before it.
func (s *steppers) wantStep(step int64) {
	s.t.Helper()
	s.mu.Lock()
	last := s.sent + 1 // another sender may be halfway through the keys
	s.mu.Unlock()
	s.send()
	s.send()
	eventually.True(s.t, "every record has a result", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		done := len(s.results) == tallyKeys
		for _, results := range s.results {
			done = done && len(results) > last
		}
		return done
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	for subject, results := range s.results {
		var before Steps
		for i, r := range results {
			if r.Count != int64(i+1) || r.Total != before.Total+r.Step || r.Step < before.Step || i == last && r.Step != step {
				s.t.Fatalf("result %d of %d on %s is %+v after %+v, and the step is to reach %d", i+1, last+1, subject, r, before, step)
			}
			before = r
		}
	}
}

// wantOneVersionEach checks that no record has passed one stage in one version, and the next in another.
func (s *steppers) wantOneVersionEach() {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for subject, results := range s.results {
		for _, r := range results {
			if r.Before != r.Step {
				s.t.Fatalf("%s has %+v", subject, r)
			}
		}
	}
}

func TestAReloadKeepsStateAndLosesNothing(t *testing.T) {
	skipIfShort(t)
	for name, c := range map[string]struct {
		pipeline  string
		jetStream bool
		workers   [][]string
	}{
		"no JetStream": {twoSteppers, false, [][]string{{"--stage", "front"}, {"--stage", "main"}}},
		"core":         {twoSteppers, true, [][]string{{"--max-partitions", "1"}, {"--max-partitions", "1"}, nil}},
		"durable":      {durably + twoSteppers, true, [][]string{{"--max-partitions", "1"}, {"--max-partitions", "1"}, nil}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSteppers(t, c.pipeline, c.jetStream)
			var workers []*process
			for _, flags := range c.workers {
				workers = append(workers, s.start(flags...))
			}
			s.readLog()
			s.wantStep(1)
			stop := s.keepSending()
			old := s.copyOf(c.pipeline)

			s.edit("step: 1", "step: 2")
			s.ctl("reload", 0, "kernel last: parameter step changes from 1 to 2", versionOf(t, s.file))
			s.wantStep(2)

			s.edit("step: 2", "step: 3", ":Stepper", ":WideStepper")
			for _, w := range workers { // all at once
				w.signal(syscall.SIGHUP)
			}
			for _, w := range workers {
				w.awaitOutput(`reloaded the pipeline" version=` + versionOf(t, s.file))
			}
			s.wantStep(3)
			s.wantOneVersionEach()
			if status := s.ctl("status", 0); strings.Count(status, versionOf(t, s.file)) < 4 {
				t.Errorf("not every partition shows the new version:\n%s", status)
			}
			if !c.jetStream {
				return
			}

			refused := launch(t, s.worker(old))
			refused.wantExit(1)
			refused.awaitOutput("another version of this pipeline is running")
			s.start()
			for _, w := range workers { // the standby takes over with the code that it was given, and then the worker that came later
				w.signal(syscall.SIGTERM)
				w.wantExit(0)
				s.wantStep(3)
			}
			stop()
		})
	}
}

// On cuda the stages share a process, so new code in one gives the other a new executor too.
func TestOneOfTwoStagesIsReloadedOnEachBackend(t *testing.T) {
	skipIfShort(t)
	onEachBackend(t, func(t *testing.T, backend string) {
		s := newSteppers(t, twoSteppers, false)
		s.backend = backend
		s.start()
		s.wantStep(1)
		s.keepSending()
		for step, bound := range []string{"", "max_keys: 99, ", "max_keys: 99, "} { // in place, with a new executor, and in place in that
			saveText(t, s.file, strings.Replace(twoSteppers, "[out], params: {step: 1}", fmt.Sprintf("[out], %sparams: {step: %d}", bound, step+2), 1))
			s.ctl("reload", 0)
			s.wantStep(int64(step + 2))
		}
	})
}

// systemctl kill signals every process of a service, and pkill finds worker-cuda too.
func TestAHangupOfEveryProcessKeepsState(t *testing.T) {
	skipIfShort(t)
	onEachChildBackend(t, func(t *testing.T, backend string) {
		s := newSteppers(t, oneStepper, false)
		s.backend = backend
		worker := s.start()
		s.wantStep(1)
		s.edit("step: 1", "step: 2")
		for _, pid := range append(worker.children(), worker.cmd.Process.Pid) {
			must(t, syscall.Kill(pid, syscall.SIGHUP))
		}
		worker.awaitOutput(`reloaded the pipeline|the reload was refused`)
		s.wantStep(2)
	})
}

func TestARecordMeetsOneVersionInAReplacement(t *testing.T) {
	skipIfShort(t)
	for name, pipeline := range map[string]string{"core": twoSteppers, "durable": durably + twoSteppers} {
		t.Run(name, func(t *testing.T) {
			s := newSteppers(t, pipeline, true)
			worker := s.start()
			s.readLog()
			s.keepSending()
			for step := int64(1); step <= 4; step++ {
				s.wantStep(step)
				s.edit(fmt.Sprint("step: ", step), fmt.Sprint("step: ", step+1), ":Stepper", ":WideStepper")
				old := worker
				worker = s.start("--replace")
				old.wantExit(0)
			}
			s.wantStep(5)
			s.wantOneVersionEach()
		})
	}
}

func TestNewCodeIsCompiledWhileTheOldRuns(t *testing.T) {
	skipIfShort(t)
	s := newSteppers(t, oneStepper, false)
	s.backend = "auto" // which is go, until the file is no longer the one that is built in
	worker := s.start()
	s.wantStep(1)
	s.keepSending()
	s.editFile(filepath.Join(filepath.Dir(s.file), "steppers.go"), "k.Step", "(10*k.Step)")
	s.ctl("reload", 0, "kernel last: code changes")
	s.wantStep(10)
	s.edit("step: 1", "step: 2")
	s.ctl("reload", 0)
	s.wantStep(20)
	s.ctl("reset --level context", 0, "nothing lost") // an executor that starts now has the new parameters too
	s.wantStep(20)
	s.ctl("status", 0, "(native)")
	if _, metrics := worker.get("/metrics"); !strings.Contains(metrics, `ringbus_reloads_total{pipeline="steps",result="reloaded"} 2`) {
		t.Errorf("the metrics do not count two reloads:\n%s", metrics)
	}
}

func TestARefusedReloadLeavesTheOldVersionEverywhere(t *testing.T) {
	skipIfShort(t)
	for name, pipeline := range map[string]string{"core": oneStepper, "durable": durably + oneStepper} {
		t.Run(name, func(t *testing.T) {
			s := newSteppers(t, pipeline, true)
			other, version := s.copyOf(pipeline), versionOf(t, s.file)
			s.start("--max-partitions", "1")
			start(t, s.worker(other, "--max-partitions", "1"))
			s.readLog()
			s.wantStep(1)
			s.keepSending()
			for _, c := range []struct {
				was, is, why string
				here         bool // only the first worker has the change
			}{
				{"step: 1", "step: 2", "the workers' files disagree", true},
				{"step: 1", "stop: 2", `has no parameter "stop"`, true},
				{"in.{key}", "other.{key}", "topic in: subject changes from in.{key} to other.{key}. Start the new version with worker run --replace", false},
				{":Stepper", ":Forgetter", "kernel last stored field Total as int32, and it is now gone", false},
			} {
				if s.edit(c.was, c.is); !c.here {
					s.editFile(other, c.was, c.is)
				}
				s.ctl("reload", 1, "still runs version "+version, c.why)
				s.wantStep(1)
				if c.here {
					s.ctl("status", 0, version, "was refused", c.why)
				}
				saveText(t, s.file, pipeline)
				saveText(t, other, pipeline)
			}
			s.ctl("reload", 0, "is unchanged")
		})
	}
}

func TestAStageThatIsPausedOrStoppedGoesOnInTheNewVersion(t *testing.T) {
	skipIfShort(t)
	for name, pipeline := range map[string]string{"core": oneStepper, "durable": durably + oneStepper} {
		t.Run(name, func(t *testing.T) {
			s := newSteppers(t, pipeline, true)
			s.start()
			s.readLog()
			s.wantStep(1)
			s.ctl("pause", 0)
			s.send()
			s.edit("step: 1", "step: 2", "params", "max_keys: 99, params")
			s.ctl("reload", 0)
			s.ctl("status", 0, "main/0     paused")
			s.ctl("resume", 0)
			s.wantStep(2)

			s.ctl("drain", 0)
			s.edit(":Stepper", ":Forgetter")
			s.ctl("reload", 1, "could not go on from", "field Total")
			s.edit(":Forgetter", ":WideStepper", "step: 2", "step: 3")
			s.ctl("reload", 0)
			s.ctl("launch", 0)
			s.wantStep(3)
		})
	}
}

// reloadSteps is how many steps a worker of twoSteppers reports: reading, compiling, preparing, pausing each stage, and saving.
const reloadSteps = 6

// onStep calls do once, as soon as a worker reports so many steps of a reload. One more than there are stands for its end.
func (s *steppers) onStep(steps int, do func()) (done <-chan struct{}) {
	happened := make(chan struct{})
	once := sync.OnceFunc(func() { do(); close(happened) })
	_, err := s.client.Subscribe("ring.steps.lease", func(m *nats.Msg) {
		var heard struct {
			Reload struct {
				Steps   int
				Outcome *struct{}
			}
		}
		if json.Unmarshal(m.Data, &heard) == nil && (heard.Reload.Steps >= steps || heard.Reload.Outcome != nil) {
			once()
		}
	})
	must(s.t, errors.Join(err, s.client.Flush()))
	return happened
}

// committedVersion returns the version in the lease table.
func (s *steppers) committedVersion() string {
	bucket, err := s.js.KeyValue(s.t.Context(), "RING_steps_leases")
	must(s.t, err)
	entry, err := bucket.Get(s.t.Context(), "table")
	must(s.t, err)
	var table struct{ Version plan.Version }
	must(s.t, json.Unmarshal(entry.Value(), &table))
	return table.Version.Digest()
}

func TestTheCommittedVersionRecoversExactlyAfterKillsInAReload(t *testing.T) {
	skipIfShort(t)
	for step := 3; step <= reloadSteps+2; step++ {
		t.Run(fmt.Sprint("step ", step), func(t *testing.T) {
			pipeline := "lease: 2s\n" + durably + twoSteppers
			s := newSteppers(t, pipeline, true)
			workers := []*process{s.start("--max-partitions", "1"), s.start("--max-partitions", "1")}
			s.readLog()
			s.keepSending()
			s.wantStep(1)
			kill := func() {
				for _, w := range workers {
					_ = w.cmd.Process.Kill() // it is running
				}
			}
			old := s.copyOf(pipeline)
			if s.edit("step: 1", "step: 2"); step%2 == 0 {
				s.edit(":Stepper", ":WideStepper")
			}
			if step <= reloadSteps+1 {
				killed := s.onStep(step, kill)
				workers[0].signal(syscall.SIGHUP)
				<-killed
			} else { // once results of the new version are stored, and no snapshot covers them
				s.ctl("reload", 0)
				s.wantStep(2)
				kill()
			}
			for _, w := range workers {
				<-w.exited
			}

			committed, want := s.file, int64(2)
			if s.committedVersion() == versionOf(t, old) {
				committed, want = old, 1
			}
			if step > reloadSteps+1 {
				refused := launch(t, s.worker(old))
				refused.wantExit(1)
				refused.awaitOutput("Run version " + versionOf(t, s.file))
			}
			start(t, s.worker(committed))
			s.wantStep(want)
		})
	}
}

func TestAWorkerThatDiesInAReloadLeavesNoPartitionPaused(t *testing.T) {
	skipIfShort(t)
	for name, step := range map[string]int{"in the pause": reloadSteps - 2, "as it votes": reloadSteps} {
		t.Run(name, func(t *testing.T) {
			s := newSteppers(t, "lease: 2s\n"+durably+twoSteppers, true)
			survivor, victim := s.start("--stage", "main"), s.start("--stage", "front")
			s.start()
			s.readLog()
			s.keepSending()
			s.wantStep(1)
			s.edit("step: 1", "step: 2")
			s.onStep(step, func() { _ = victim.cmd.Process.Kill() })
			victim.signal(syscall.SIGHUP)
			want := int64(1)
			if survivor.awaitOutput(`(reloaded the pipeline|the reload was refused)`) == "reloaded the pipeline" {
				want = 2
			}
			s.wantStep(want)
			s.ctl("reload", 0)
			s.wantStep(2)
		})
	}
}

func TestWatchReloadsWhenANamedFileChanges(t *testing.T) {
	skipIfShort(t)
	s := newSteppers(t, oneStepper, false)
	worker := s.start("--watch")
	s.wantStep(1)
	kernels := filepath.Join(filepath.Dir(s.file), "steppers.go")
	s.edit("step: 1", "step: 2")
	worker.awaitOutput(`reloaded the pipeline`)
	s.wantStep(2)
	must(t, os.Rename(kernels, kernels+".away"))
	worker.awaitOutput(`refused.*cannot read the kernel file`)
	s.wantStep(2)
	must(t, os.Rename(kernels+".away", kernels))
	worker.awaitOutput(`have not changed`)
}

func TestWatchReloadsOnceTheWorkerWithOtherFilesHasGone(t *testing.T) {
	skipIfShort(t)
	s := newSteppers(t, oneStepper, true)
	worker, stale := s.start("--watch"), start(t, s.worker(s.copyOf(oneStepper), "--watch"))
	s.edit("step: 1", "step: 2")
	worker.awaitOutput(`the workers' files disagree`)
	stale.signal(syscall.SIGTERM)
	worker.awaitOutput(`reloaded the pipeline`)
	s.wantStep(2)
}
