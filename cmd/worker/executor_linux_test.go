package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

const countKernel = `package jobs

import "github.com/ringbus/ringbus/ringkernel/ring"

type Job struct {
	ID   int64 "json:\"id\""
	Spin bool  "json:\"spin,omitempty\""
}

type Done struct {
	ID    int64 "json:\"id\""
	Count int64 "json:\"count\""
}

type count struct{ Jobs int64 }

//ring:kernel
type Count struct{ Done ring.Out[Done] }

func (k *Count) OnJob(c *ring.Context, s *count, in *Job) {
	for in.Spin {
		s.Jobs++
	}
	s.Jobs++
	k.Done.Emit(c, Done{ID: in.ID, Count: s.Jobs})
}
`

const jobsPipeline = `
name: jobs
topics:
  jobs: {subject: "jobs.{key}"}
  done: {subject: "done.{key}"}
kernels:
  count: {use: ./count.go:Count, subscribes: [jobs], publishes: [done], max_keys: 1024}
`

func startJobs(t testing.TB, backend, more string, flags ...string) *process {
	pipeline := writeFile(t, "jobs.yaml", jobsPipeline+more)
	must(t, os.WriteFile(filepath.Join(filepath.Dir(pipeline), "count.go"), []byte(countKernel), 0o600))
	return start(t, workerCommand(pipeline, append(flags, "--backend", backend)...))
}

// jobs numbers the records that it sends, and notes what becomes of each.
type jobs struct {
	*process
	conn *nats.Conn

	mu         sync.Mutex
	sent       int
	outcomes   map[int]int // by id: how many results and dead letters
	done, dead int
	answered   int // the highest id with a result
}

var jobID = regexp.MustCompile(`"id":(\d+)`)

func newJobs(t testing.TB, backend string) *jobs {
	url := serve(t, "127.0.0.1:0").URL() // it outlives the worker
	j := &jobs{process: startJobs(t, backend, "", "--server", url), conn: connect(t, url), outcomes: map[int]int{}}
	for _, subject := range []string{"done.*", "ring.jobs.dead"} {
		_, err := j.conn.Subscribe(subject, j.note)
		must(t, err)
	}
	return j
}

func (j *jobs) note(m *nats.Msg) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, match := range jobID.FindAllSubmatch(m.Data, -1) {
		id, _ := strconv.Atoi(string(match[1]))
		if j.outcomes[id]++; m.Subject != "ring.jobs.dead" {
			j.done, j.answered = j.done+1, max(j.answered, id)
		} else if j.dead++; !strings.Contains(m.Header.Get("Ring-Error"), "killed") {
			j.t.Errorf("record %d failed with %s", id, m.Header.Get("Ring-Error"))
		}
	}
}

func (j *jobs) await(what string, holds func() bool) {
	j.t.Helper()
	eventually.True(j.t, what, func() bool {
		j.mu.Lock()
		defer j.mu.Unlock()
		return holds()
	})
}

func (j *jobs) sentSoFar() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.sent
}

// load sends messages of one to eight records, some thousands of records a second.
func (j *jobs) load() (stop func()) {
	ctx, cancel := context.WithCancel(j.t.Context())
	var sender sync.WaitGroup
	sender.Go(func() {
		pace := time.Tick(time.Millisecond)
		for n := 0; ctx.Err() == nil; n++ {
			var lines []byte
			j.mu.Lock()
			for range 1 + n%8 {
				j.sent++
				lines = fmt.Appendf(lines, "{\"id\":%d}\n", j.sent)
			}
			j.mu.Unlock()
			_ = j.conn.Publish(fmt.Sprint("jobs.k", n%5), lines) // a failure shows in the totals
			<-pace
		}
	})
	return func() { cancel(); sender.Wait() }
}

// killExecutor returns how long it took until a record was answered that was sent after the executor had gone.
func (j *jobs) killExecutor() time.Duration {
	executor, began := j.executor(), time.Now()
	must(j.t, syscall.Kill(executor, syscall.SIGKILL))
	// Its first thread ends at once, while its kernels may answer on a GPU until the driver has let the last one go.
	eventually.True(j.t, "the executor is gone", func() bool { return syscall.Kill(executor, 0) != nil })
	j.awaitAnswers()
	return time.Since(began)
}

func (j *jobs) awaitAnswers() {
	sent := j.sentSoFar()
	j.await("a new record is answered", func() bool { return j.answered > sent })
}

// wantAllAccountedFor stops the worker, and holds its totals to what the client saw.
func (j *jobs) wantAllAccountedFor() {
	j.t.Helper()
	must(j.t, j.conn.Flush())
	j.stop()
	dropped, _ := strconv.Atoi(j.awaitOutput(`(\d+) dropped, 0 refused`))
	j.await("every record has its result or dead letter", func() bool { return j.done+j.dead+dropped >= j.sent })
	j.mu.Lock()
	defer j.mu.Unlock()
	j.awaitOutput(fmt.Sprintf(`: %d in, %d out, %d dead,`, j.sent, j.done, j.dead))
	if len(j.outcomes) != j.done+j.dead || j.sent != j.done+j.dead+dropped {
		j.t.Errorf("of %d records, %d have %d results and %d dead letters, and %d were dropped", j.sent, len(j.outcomes), j.done, j.dead, dropped)
	}
}

func TestAKilledExecutorsRecordsAreAccountedFor(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	onEachChildBackend(t, func(t *testing.T, backend string) {
		j := newJobs(t, backend)
		stop := j.load()
		j.awaitAnswers()
		for range 3 {
			j.killExecutor()
		}
		if backend == "native" { // frozen, it is sure to die with records in hand; a card would work on
			must(t, syscall.Kill(j.executor(), syscall.SIGSTOP))
			eventually.True(t, "the executor holds records", func() bool {
				return j.metric("records_in_total")-j.metric("records_out_total")-j.metric("records_dead_total") > 20
			})
			j.killExecutor()
			j.await("those are dead letters", func() bool { return j.dead > 0 })
		}
		stop()
		j.wantAllAccountedFor()
	})
}

func TestAWorkerOutlivesTheExecutorOfAPartitionThatItHasLost(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	onEachChildBackend(t, func(t *testing.T, backend string) {
		server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Data: t.TempDir()})
		must(t, err)
		t.Cleanup(server.Close)
		const more = "durable: true\nlease: 1s"
		frozen := startJobs(t, backend, more, "--server", server.URL())
		executor := frozen.executor()
		frozen.signal(syscall.SIGSTOP)
		must(t, syscall.Kill(executor, syscall.SIGKILL))
		successor := startJobs(t, backend, more, "--server", server.URL())
		successor.awaitOwning(1)
		frozen.signal(syscall.SIGCONT)
		frozen.awaitOutput("lost a partition")
		successor.stop()
		frozen.awaitOutput("(?s)lost a partition.*(taking over|starting) a partition")
		frozen.stop()
	})
}

// BenchmarkExecutorRecovery reports how soon answers resume after an executor is killed under load, on core NATS.
func BenchmarkExecutorRecovery(b *testing.B) {
	for _, backend := range slices.DeleteFunc(conformance.Names(), func(name string) bool { return name == "go" }) {
		b.Run(backend, func(b *testing.B) {
			j := newJobs(b, backend)
			stop := j.load()
			j.awaitAnswers()
			var gaps []time.Duration
			for b.Loop() {
				time.Sleep(1100 * time.Millisecond) // a worker gives up on executors that keep dying in their first second
				gaps = append(gaps, j.killExecutor())
			}
			stop()
			j.wantAllAccountedFor()
			slices.Sort(gaps)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1000*gaps[len(gaps)/2].Seconds(), "median-ms")
			b.ReportMetric(1000*gaps[len(gaps)-1].Seconds(), "worst-ms")
		})
	}
}

func TestTheWatchdogEndsALoopAndSparesAnIdleKernel(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const watchdog = time.Second
	for name, c := range map[string]struct{ more, after string }{
		"core":    {"", `{"id":4,"count":1}`},
		"durable": {"durable: true", `{"id":4,"count":3}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onEachChildBackend(t, func(t *testing.T, backend string) {
				worker := startJobs(t, backend, c.more, "--watchdog", watchdog.String(), "--data", t.TempDir())
				client, executor := worker.client(), worker.executor()
				done, dead := subscribe(t, client, "done.*"), subscribe(t, client, "ring.jobs.dead")
				send := func(job string) { must(t, client.Publish("jobs.a", []byte(job))) }

				send(`{"id":1}`)
				wantNext(t, done, "done.a", `{"id":1,"count":1}`)
				time.Sleep(2 * watchdog) // idle time is what is tested, and a message would end it
				send(`{"id":2}`)
				wantNext(t, done, "done.a", `{"id":2,"count":2}`)
				if worker.executor() != executor {
					t.Fatal("the idle executor was replaced")
				}

				send(`{"id":3,"spin":true}`)
				letter := wantNext(t, dead, "ring.jobs.dead", `{"id":3,"spin":true}`)
				if cause := letter.Header.Get("Ring-Error"); !strings.Contains(cause, "the kernels hung") {
					t.Errorf("the dead letter says %s", cause)
				}
				send(`{"id":4}`)
				wantNext(t, done, "done.a", c.after)
				if statOf(executor).running {
					t.Error("the hung executor still runs")
				}
			})
		})
	}
}
