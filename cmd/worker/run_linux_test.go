package main

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// procStat is what these tests need of /proc/PID/stat.
type procStat struct {
	running  bool // it exists and is no zombie
	parent   int
	cpu      time.Duration
	resident int // bytes
}

func statOf(pid int) procStat {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return procStat{}
	}
	// Fields count from 1 as in proc(5); the second is a name that may hold spaces.
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	field := func(n int) int {
		value, _ := strconv.Atoi(fields[n-3])
		return value
	}
	const clockTick = 10 * time.Millisecond
	return procStat{
		running:  fields[0] != "Z",
		parent:   field(4),
		cpu:      time.Duration(field(14)+field(15)) * clockTick,
		resident: field(24) * os.Getpagesize(),
	}
}

func (p *process) children() (pids []int) {
	entries, err := os.ReadDir("/proc")
	must(p.t, err)
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && statOf(pid).parent == p.cmd.Process.Pid {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (p *process) executor() int {
	p.t.Helper()
	pids := p.children()
	if len(pids) != 1 {
		p.t.Fatalf("the worker's children are %v, want one executor", pids)
	}
	return pids[0]
}

func onEachChildBackend(t *testing.T, test func(t *testing.T, backend string)) {
	for _, backend := range conformance.Names() {
		if backend != "go" {
			t.Run(backend, func(t *testing.T) { test(t, backend) })
		}
	}
}

// Terminals and service managers signal the executor along with the worker.
func TestSignalLosesNothing(t *testing.T) {
	skipIfShort(t)
	const records = 20_000
	onEachBackend(t, func(t *testing.T, backend string) {
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
			server := serve(t, "127.0.0.1:0")
			worker := startMeans(t, backend, "--server", server.URL())
			family := append(worker.children(), worker.cmd.Process.Pid)
			client := connect(t, server.URL())
			means := subscribe(t, client, "means.*")

			// Frozen, the worker is sure to get the signal with its input still unread.
			worker.signal(syscall.SIGSTOP)
			for i := range records {
				must(t, client.Publish("values.a", fmt.Appendf(nil, `{"value":%d}`, i)))
			}
			must(t, client.Flush())
			for _, pid := range family {
				must(t, syscall.Kill(pid, signal))
			}
			worker.signal(syscall.SIGCONT)

			worker.wantExit(0)
			worker.awaitOutput(fmt.Sprintf("%d in, %[1]d out, 0 dead, 0 dropped", records))
			for i := range records {
				if m := next(t, means); !strings.HasPrefix(string(m.Data), fmt.Sprintf(`{"value":%d,`, i)) {
					t.Fatalf("%s: result %d is %s", signal, i, m.Data)
				}
			}
		}
	})
}

func TestEmbeddedServerDeliversBeforeItStops(t *testing.T) {
	skipIfShort(t)
	const records = 20_000
	worker := startMeans(t, "go")
	client := worker.client()
	means := make(chan *nats.Msg, records) // unlike a subscription's own queue, it outlives the connection
	_, err := client.ChanSubscribe("means.*", means)
	must(t, err)
	must(t, client.Publish("values.a", []byte(strings.Repeat(`{"value":1}`+"\n", records))))
	must(t, client.Flush())
	worker.signal(syscall.SIGTERM)
	worker.wantExit(0)
	eventually.True(t, "the client has read to the end", client.IsClosed)
	if len(means) != records {
		t.Errorf("%d of %d results arrived", len(means), records)
	}
}

func TestSignalDuringOutageStopsCleanly(t *testing.T) {
	server := serve(t, "127.0.0.1:0")
	worker := startMeans(t, "go", "--server", server.URL())
	server.Close()
	worker.awaitReadiness(http.StatusServiceUnavailable, "disconnected")
	worker.signal(syscall.SIGTERM)
	worker.wantExit(0)
}

func TestSignalDuringCompilationStopsCleanly(t *testing.T) {
	compiler := writeFile(t, "slow.sh", `echo $$ > "$0.pid"; exec sleep 100`)
	cmd := workerCommand(writeFile(t, "means.yaml", meansPipeline), "--backend", "native", "--json")
	cmd.Env = append(cmd.Env, "CXX=sh "+compiler)
	worker := launch(t, cmd)
	var child int
	eventually.True(t, "the compiler runs", func() bool {
		text, _ := os.ReadFile(compiler + ".pid")
		_, err := fmt.Sscanf(string(text), "%d\n", &child)
		return err == nil
	})
	worker.signal(syscall.SIGTERM)
	worker.wantExit(0)
	worker.awaitOutput(`"ok": true`)
	eventually.True(t, "the compiler is gone", func() bool { return !statOf(child).running })
}

func TestSecondSignalStopsAtOnce(t *testing.T) {
	skipIfShort(t)
	onEachChildBackend(t, func(t *testing.T, backend string) {
		worker := startMeans(t, backend)
		must(t, syscall.Kill(worker.executor(), syscall.SIGSTOP)) // so that the drain cannot end
		client := worker.client()
		must(t, client.Publish("values.a", []byte(`{"value":1}`)))
		must(t, client.Flush())

		worker.signal(syscall.SIGTERM)
		worker.awaitReadiness(http.StatusServiceUnavailable, "stopping")
		worker.signal(syscall.SIGINT)
		worker.wantExit(130)
		worker.awaitOutput("second signal")
	})
}

func TestKilledWorkerLeavesNoExecutor(t *testing.T) {
	skipIfShort(t)
	onEachChildBackend(t, func(t *testing.T, backend string) {
		worker := startMeans(t, backend)
		executor := worker.executor()
		worker.signal(syscall.SIGKILL)
		eventually.True(t, "the executor is gone", func() bool { return !statOf(executor).running })
	})
}

func TestKilledExecutorIsReplaced(t *testing.T) {
	skipIfShort(t)
	onEachChildBackend(t, func(t *testing.T, backend string) {
		worker := startMeans(t, backend)
		must(t, syscall.Kill(worker.executor(), syscall.SIGKILL))
		worker.awaitOutput(`replacing the executor; its kernels start with empty state.*killed`)
		client := worker.client()
		means := subscribe(t, client, "means.*")
		must(t, client.Publish("values.a", []byte(`{"value":1}`)))
		wantNext(t, means, "means.a", `{"value":1,"mean":1}`)
	})
}

func TestPlantNeedsOnlyACompiler(t *testing.T) {
	skipIfShort(t)
	tools := t.TempDir()
	for _, name := range []string{"c++", "as", "ld"} {
		path, err := exec.LookPath(name)
		must(t, err)
		must(t, os.Symlink(path, filepath.Join(tools, name)))
	}
	cmd := workerCommand("../../examples/plant/plant.yaml")
	cmd.Env = append(cmd.Env, "PATH="+tools, "RINGBUS_CACHE_DIR="+t.TempDir(), "CXX=", "GOROOT=", "RINGBUS_CUDA_EXECUTOR=")
	worker := start(t, cmd)
	worker.awaitOutput("on the native backend")

	client := worker.client()
	alerts := subscribe(t, client, "alerts.*")
	for _, sensor := range []string{"boiler", "pump"} {
		must(t, client.Publish("sensors."+sensor+".reading", []byte(strings.Repeat("19\n21\n", 15)+"90\n")))
		wantNext(t, alerts, "alerts."+sensor, `{"peak":1}`)
	}
	worker.awaitRecords(62, 2, 0)
}

// BenchmarkIdle reports what a worker and its executor cost while nothing
// arrives. Memory that the two share is counted twice.
func BenchmarkIdle(b *testing.B) {
	for _, backend := range conformance.Names() {
		b.Run(backend, func(b *testing.B) {
			worker := startMeans(b, backend)
			client := worker.client()
			means := subscribe(b, client, "means.*")
			must(b, client.Publish("values.a", []byte(`{"value":1}`)))
			wantNext(b, means, "means.a", `{"value":1,"mean":1}`)

			family := append(worker.children(), worker.cmd.Process.Pid)
			usage := func() (cpu time.Duration, resident int) {
				for _, pid := range family {
					stat := statOf(pid)
					cpu, resident = cpu+stat.cpu, resident+stat.resident
				}
				return cpu, resident
			}
			before, _ := usage()
			for b.Loop() {
				time.Sleep(5 * time.Second) // long enough for clock ticks to resolve 0.2%
			}
			after, resident := usage()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*(after-before).Seconds()/b.Elapsed().Seconds(), "%core")
			b.ReportMetric(float64(resident)/(1<<20), "MiB")
		})
	}
}
