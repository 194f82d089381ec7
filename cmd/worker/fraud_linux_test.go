package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func TestTheFraudExampleAnswersEveryRequestOnceThroughLiveChanges(t *testing.T) {
	skipIfShort(t)
	f := newFraudService(t, "5s")
	f.payments.send(false)
	for range 10 {
		f.reloadModel()
	}
	f.reloadBrokenModel()
	f.replace()
	for range 10 {
		f.reloadModel()
	}
	f.payments.check()
}

func TestTheFraudExampleKeepsItsTotalsThroughKillsAndRetries(t *testing.T) {
	skipIfShort(t)
	f := newFraudService(t, "2s")
	f.payments.send(true)
	for reload := range 20 {
		f.reloadModel()
		switch reload {
		case 3:
			f.kill(0)
		case 7:
			f.reloadBrokenModel()
		case 11:
			f.replace()
			f.kill(0) // it has taken every partition
		case 15:
			f.kill(0, 1)
		}
	}
	f.payments.check()
}

// fraudService is examples/fraud with two partitions on two workers, and its clients.
type fraudService struct {
	t        *testing.T
	dir, url string
	workers  [2]*process
	payments *paymentClient
}

func newFraudService(t *testing.T, lease string) *fraudService {
	server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Data: t.TempDir(), NoSync: true})
	must(t, err)
	t.Cleanup(server.Close)
	f := &fraudService{t: t, dir: t.TempDir(), url: server.URL()}
	must(t, os.CopyFS(f.dir, os.DirFS(repository+"/examples/fraud")))
	saveText(t, f.path("fraud.yaml"), readText(t, f.path("fraud.yaml"))+"lease: "+lease+"\nstages: {main: {partitions: 2}}\n")

	conn := connect(t, f.url)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(timeout))
	must(t, err)
	merchants, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "merchants"})
	must(t, err)
	f.payments = newPaymentClient(t, conn, merchants, readBooster(t, f.path("fraud.json")))
	f.workers = [2]*process{f.launch(), f.launch()}
	f.awaitWorkers()
	return f
}

func (f *fraudService) path(name string) string { return filepath.Join(f.dir, name) }

func (f *fraudService) launch(flags ...string) *process {
	return launch(f.t, workerCommand(f.path("fraud.yaml"), append(flags, "--server", f.url, "--backend", "native")...))
}

func (f *fraudService) awaitWorkers() {
	for _, w := range f.workers {
		w.awaitOutput("is ready")
	}
}

// changeModel saves the next version of the model, and has apply put it into effect.
func (f *fraudService) changeModel(apply func()) {
	f.t.Helper()
	f.payments.nextModel().save(f.t, f.path("fraud.json"))
	apply()
	f.payments.modelIsLive()
}

func (f *fraudService) reloadModel() {
	f.t.Helper()
	f.changeModel(func() { runCtl(f.t, f.url, "reload --pipeline fraud --timeout 4m", 0, "") })
}

func (f *fraudService) reloadBrokenModel() {
	f.t.Helper()
	whole := readText(f.t, f.path("fraud.json"))
	saveText(f.t, f.path("fraud.json"), whole[:len(whole)/2])
	runCtl(f.t, f.url, "reload --pipeline fraud --timeout 4m", 1, `fraud\.json`)
	runCtl(f.t, f.url, "status fraud", 0, `(?s)refused.*fraud\.json`)
	f.payments.awaitFreshAnswers()
	saveText(f.t, f.path("fraud.json"), whole)
}

func (f *fraudService) replace() {
	f.t.Helper()
	f.changeModel(func() {
		successor := f.launch("--replace")
		for _, w := range f.workers {
			w.wantExit(0)
		}
		successor.awaitOutput("is ready")
		f.workers = [2]*process{successor, f.launch()}
		f.awaitWorkers()
	})
}

// kill ends some workers at once, and starts them again.
func (f *fraudService) kill(workers ...int) {
	f.t.Helper()
	for _, i := range workers {
		f.workers[i].signal(syscall.SIGKILL)
		eventually.True(f.t, fmt.Sprint("worker ", i, " exits"), f.workers[i].hasExited)
	}
	for _, i := range workers {
		f.workers[i] = f.launch()
	}
	f.awaitWorkers()
	f.payments.awaitFreshAnswers()
}
