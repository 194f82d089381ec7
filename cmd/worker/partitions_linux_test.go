package main

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// A test in which no lease should run out takes the long one, so that a busy machine cannot make it.
const (
	shortLease = "lease: 1s\n"
	longLease  = "lease: 10m\n"
)

// cluster is workers on one server with JetStream, and a client that reads their means.
type cluster struct {
	t      *testing.T
	server *bus.Server
	url    string
	client *nats.Conn
	means  *nats.Subscription
}

func newCluster(t *testing.T, opts bus.ServerOptions) *cluster {
	t.Parallel()
	c := &cluster{t: t, url: "127.0.0.1:0"}
	c.serve(opts)
	return c
}

func (c *cluster) serve(opts bus.ServerOptions) {
	opts.Data = c.t.TempDir()
	server, err := bus.Serve(strings.TrimPrefix(c.url, "nats://"), &opts)
	must(c.t, err)
	c.t.Cleanup(server.Close)
	c.server, c.url, c.client = server, server.URL(), connect(c.t, server.URL())
	c.means = subscribe(c.t, c.client, "means.*")
}

func (c *cluster) launch(pipeline string, flags ...string) *process {
	return launch(c.t, workerCommand(writeFile(c.t, "p.yaml", pipeline), append([]string{"--backend", "go", "--server", c.url}, flags...)...))
}

func (c *cluster) start(pipeline string, flags ...string) *process {
	c.t.Helper()
	worker := c.launch(pipeline, flags...)
	worker.awaitOutput(`is ready`)
	return worker
}

// exchange shows a key's state: with none, the mean is the value.
func (c *cluster) exchange(value, mean int) {
	c.t.Helper()
	must(c.t, c.client.Publish("values.a", fmt.Appendf(nil, `{"value":%d}`, value)))
	wantNext(c.t, c.means, "means.a", fmt.Sprintf(`{"value":%d,"mean":%d}`, value, mean))
}

func (c *cluster) wantNoMore() {
	c.t.Helper()
	must(c.t, c.client.Flush())
	if m, err := c.means.NextMsg(0); err == nil {
		c.t.Errorf("an extra result came on %s: %s", m.Subject, m.Data)
	}
}

// metric returns the sum of a metric's series.
func (p *process) metric(name string) (sum int) {
	_, body := p.get("/metrics")
	for _, match := range regexp.MustCompile(`(?m)^ringbus_`+name+`\{.*\} (\d+)$`).FindAllStringSubmatch(body, -1) {
		value, err := strconv.Atoi(match[1])
		must(p.t, err)
		sum += value
	}
	return sum
}

func (p *process) awaitOwning(partitions int) {
	p.t.Helper()
	eventually.True(p.t, fmt.Sprint("the worker owns ", partitions), func() bool { return p.metric("partition_owned") == partitions })
	p.awaitReadiness(http.StatusOK, "ready")
}

func (p *process) stop() {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	p.wantExit(0)
}

func bySubject(t *testing.T, subscription *nats.Subscription, count int) map[string][]string {
	results := map[string][]string{}
	for range count {
		m := next(t, subscription)
		_, key, _ := strings.Cut(m.Subject, ".")
		results[key] = append(results[key], string(m.Data))
	}
	return results
}

func TestFourPartitionsOnThreeWorkersAgreeWithOne(t *testing.T) {
	skipIfShort(t)
	const keys, records = 40, 2000
	for name, subject := range map[string]string{"each reads all": "values.{key}", "the server routes": "values.{partition}.{key}"} {
		t.Run(name, func(t *testing.T) {
			divided := strings.Replace(meansPipeline, "values.{key}", subject, 1) + longLease + "stages: {main: {partitions: 4}}\n"
			var server bus.ServerOptions
			if strings.Contains(subject, "{partition}") {
				server.Mappings = map[string]string{"values.*": "values.{{partition(4,1)}}.{{wildcard(1)}}"}
			}
			c := newCluster(t, server)
			whole := c.start(strings.NewReplacer("name: means", "name: whole", "values.{", "all.{", "means.{", "whole.{").Replace(meansPipeline) + longLease)
			workers := []*process{
				c.launch(divided, "--max-partitions", "2"), c.launch(divided, "--max-partitions", "1"), c.launch(divided, "--max-partitions", "1"),
			}
			for i, partitions := range []int{2, 1, 1} {
				workers[i].awaitOwning(partitions)
			}

			reference := subscribe(t, c.client, "whole.*")
			for i := range records {
				key, value := fmt.Sprint("sensor-", i*7%keys), fmt.Appendf(nil, `{"value":%d}`, i*i%101)
				must(t, c.client.Publish("values."+key, value))
				must(t, c.client.Publish("all."+key, value))
			}
			if diff := cmp.Diff(bySubject(t, reference, records), bySubject(t, c.means, records)); diff != "" {
				t.Error(diff)
			}
			total := 0
			for _, worker := range workers {
				worker.stop()
				in, _ := strconv.Atoi(worker.awaitOutput(`stopped: ([1-9]\d*) in`))
				total += in
			}
			if whole.stop(); total != records {
				t.Errorf("the workers count %d records in, want %d", total, records)
			}
			c.wantNoMore()
		})
	}
}

func TestAStoppingWorkerHandsOverAtOnce(t *testing.T) {
	c := newCluster(t, bus.ServerOptions{})
	owner := c.start(meansPipeline + longLease)
	c.exchange(10, 10)
	standby := c.start(meansPipeline + longLease)
	standby.awaitOutput("stage main: standing by")
	standby.awaitOwning(0)
	c.exchange(20, 15)

	owner.stop()
	standby.awaitOwning(1)
	standby.awaitOutput(`taking over a partition.* from=` + owner.awaitOutput(`worker=(\S+)`))
	c.exchange(25, 20)
	c.wantNoMore()
}

func TestAKilledWorkersPartitionsMove(t *testing.T) {
	skipIfShort(t)
	c := newCluster(t, bus.ServerOptions{})
	pipeline := meansPipeline + shortLease + "stages: {main: {partitions: 2}}\n"
	owner := c.start(pipeline)
	c.exchange(10, 10)
	standby := c.start(pipeline)
	owner.signal(syscall.SIGKILL)
	standby.awaitOwning(2)
	c.exchange(20, 20)
}

func TestAWorkerReplacesOneExecutorAndAStandbyHasNone(t *testing.T) {
	skipIfShort(t)
	c := newCluster(t, bus.ServerOptions{})
	pipeline := meansPipeline + longLease + "stages: {main: {partitions: 2}}\n"
	owner, standby := c.start(pipeline, "--backend", "native"), c.start(pipeline, "--backend", "native")
	executors := owner.children()
	if idle := standby.children(); len(executors) != 2 || len(idle) != 0 {
		t.Fatalf("the owner has the children %v and the standby %v, want two and none", executors, idle)
	}
	must(t, syscall.Kill(executors[0], syscall.SIGKILL))
	owner.awaitOutput(`replacing the executor.*partition=[01].*killed`)
	c.exchange(10, 10)
	if now := owner.children(); len(now) != 2 || !slices.Contains(now, executors[1]) || len(standby.children()) != 0 {
		t.Errorf("the owner had the children %v, and now has %v; the standby has %v", executors, now, standby.children())
	}
}

func TestAWorkerThatResumesAfterItsLeaseDoesNoHarm(t *testing.T) {
	skipIfShort(t)
	c := newCluster(t, bus.ServerOptions{})
	frozen := c.start(meansPipeline + shortLease)
	c.exchange(10, 10)
	frozen.awaitRecords(1, 1, 0)
	frozen.signal(syscall.SIGSTOP)
	c.start(meansPipeline + shortLease).awaitOwning(1)
	for range 100 { // these wait in the frozen worker's socket too
		c.exchange(20, 20)
	}

	frozen.signal(syscall.SIGCONT)
	frozen.awaitOutput("lost a partition to another worker")
	if out := frozen.metric("records_out_total"); out != 1 {
		t.Errorf("the thawed worker counts %d records out, want the 1 from before", out)
	}
	frozen.stop()
	c.wantNoMore()
}

func TestALeaseLostWithTheServerIsRetakenWithItsState(t *testing.T) {
	skipIfShort(t)
	c := newCluster(t, bus.ServerOptions{})
	worker := c.start(meansPipeline + shortLease)
	c.exchange(10, 10)
	c.server.Close() // and with it go its files
	worker.awaitReadiness(http.StatusServiceUnavailable, "disconnected")
	time.Sleep(time.Second) // the lease runs out, which a disconnected worker does not show

	c.serve(bus.ServerOptions{})
	worker.awaitOwning(1)
	c.exchange(20, 15)
}

func TestAnotherVersionStartsOnlyOnceTheOldIsGone(t *testing.T) {
	skipIfShort(t)
	c := newCluster(t, bus.ServerOptions{})
	upgraded := strings.Replace(meansPipeline, "alpha: 0.5", "alpha: 0.25", 1)
	old := c.start(meansPipeline + longLease)
	refused := c.launch(upgraded + longLease)
	refused.wantExit(1)
	refused.awaitOutput(`another version of this pipeline is running.*\n.*alpha is 0.25 here, and 0.5 there`)
	c.exchange(10, 10)
	old.stop()

	c.start(meansPipeline + shortLease).signal(syscall.SIGKILL)
	c.start(upgraded + longLease)
	c.exchange(50, 20) // the old version's mean, with the new alpha
}

func TestWithoutJetStreamAWorkerSaysWhatItRuns(t *testing.T) {
	t.Parallel()
	file := writeFile(t, "p.yaml", meansPipeline+"stages: {main: {partitions: 4}}\n")
	worker := start(t, workerCommand(file, "--backend", "go", "--server", serve(t, "127.0.0.1:0").URL(), "--max-partitions", "2"))
	worker.awaitOutput("no JetStream")
	worker.awaitOutput("stage main: partitions 0, 1 of 4")
}

func TestTheEmbeddedServerRoutesPartitions(t *testing.T) {
	t.Parallel()
	routed := strings.Replace(meansPipeline, "values.{key}", "values.{partition}.{key}", 1) + "stages: {main: {partitions: 4}}\n"
	worker := start(t, workerCommand(writeFile(t, "p.yaml", routed), "--backend", "go"))
	c := &cluster{t: t, client: worker.client()}
	c.means = subscribe(t, c.client, "means.*")
	c.exchange(10, 10)
	c.exchange(20, 15)
	if strings.Contains(worker.printed.String(), "JetStream") {
		t.Error("a worker on its own server has no use for leases, yet it speaks of them")
	}
}

// stagedPipeline names its stages against their order, and asks for a backend that --backend overrides.
const stagedPipeline = `
name: means
lease: 10m
topics:
  values: {subject: "values.{key}"}
  smooth: {}
  means:  {subject: "means.{key}"}
kernels:
  last:  {use: ewma, stage: a, subscribes: [smooth], publishes: [means], params: {alpha: 0.5}}
  first: {use: ewma, stage: b, subscribes: [values], publishes: [smooth]}
stages:
  a: {partitions: 2, backend: cuda}
  b: {partitions: 3}
`

func TestStagesStartInAnyOrder(t *testing.T) {
	c := newCluster(t, bus.ServerOptions{})
	upstream := c.start(stagedPipeline, "--stage", "b")
	upstream.awaitOwning(3)
	must(t, c.client.Publish("values.a", []byte(`{"value":10}`)))
	downstream := c.start(stagedPipeline, "--stage", "a")
	downstream.awaitOutput("in place of the stage's own cuda")
	wantNext(t, c.means, "means.a", `{"value":10,"mean":10}`)
	c.exchange(20, 15)
	eventually.True(t, "both count the records between them", func() bool {
		return upstream.metric("channel_sent_total") == 2 && downstream.metric("channel_received_total") == 2
	})
	downstream.stop()
	upstream.stop()
}

func TestADrainLosesNothingBetweenStages(t *testing.T) {
	const records = 10_000
	c := newCluster(t, bus.ServerOptions{})
	worker := c.start(stagedPipeline)
	worker.signal(syscall.SIGSTOP) // so that the signal finds the input unread
	for i := range records {
		must(t, c.client.Publish(fmt.Sprint("values.", i%50), []byte(`{"value":1}`)))
	}
	must(t, c.client.Flush())
	worker.signal(syscall.SIGTERM)
	worker.signal(syscall.SIGCONT)
	worker.wantExit(0)
	worker.awaitOutput(fmt.Sprintf("%d in, %[1]d out, 0 dead, 0 dropped", records))
	bySubject(t, c.means, records)
}
