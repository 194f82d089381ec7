package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

var answeringMeans = strings.Replace(stagedMeans, `"means.{key}"`, `"means.{key}", reply: true`, 1) + "durable: true\n"

// askMean retries a request until it has a mean, as a client should.
func askMean(t *testing.T, client *nats.Conn, key string, id, value int) (mean float64) {
	m := &nats.Msg{Subject: "values." + key, Data: fmt.Appendf(nil, `{"value":%d}`, value), Header: nats.Header{jetstream.MsgIDHeader: {strconv.Itoa(id)}}}
	for began := time.Now(); time.Since(began) < timeout; <-time.After(10 * time.Millisecond) {
		answer, err := client.RequestMsg(m, 500*time.Millisecond)
		if err != nil || answer.Header.Get(micro.ErrorCodeHeader) == "503" {
			continue
		}
		var got struct{ Mean float64 }
		if err := json.Unmarshal(answer.Data, &got); err != nil {
			t.Errorf("request %d of %s got %q with %v", id, key, answer.Data, answer.Header)
		}
		return got.Mean
	}
	t.Errorf("request %d of %s has no answer", id, key)
	return 0
}

// A mean depends on each value and on their order, so a request that counts twice or not at all spoils the next answers.
func TestDurableRequestsCountOnceThroughKillsAndRetries(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Data: t.TempDir(), NoSync: true})
	must(t, err)
	t.Cleanup(server.Close)
	client, pipeline := connect(t, server.URL()), writeFile(t, "means.yaml", answeringMeans)
	run := func() *process { return start(t, workerCommand(pipeline, "--server", server.URL(), "--backend", "go")) }
	worker := run()

	var answered [8]atomic.Int64
	var done atomic.Bool
	var clients sync.WaitGroup
	defer clients.Wait()
	defer done.Store(true)
	for key := range answered {
		clients.Go(func() {
			random, name := rand.New(rand.NewPCG(1, uint64(key))), fmt.Sprint("k", key)
			var means []float64
			for id, mean := 0, 0.0; !done.Load() && !t.Failed(); id++ {
				value := random.IntN(1000)
				if mean += (float64(value) - mean) / 2; id == 0 {
					mean = float64(value)
				}
				means = append(means, askMean(t, client, name, id, value))
				earlier := random.IntN(id + 1)
				if again := askMean(t, client, name, earlier, 0); !(means[id]-mean < 1e-6 && mean-means[id] < 1e-6) || again != means[earlier] {
					t.Errorf("%s: request %d got %v, want %v; a retry of %d got %v, want %v", name, id, means[id], mean, earlier, again, means[earlier])
				}
				answered[key].Add(1)
			}
		})
	}
	awaitAnswers := func() {
		for key := range answered {
			before := answered[key].Load()
			eventually.True(t, "more requests are answered", func() bool { return t.Failed() || answered[key].Load() > before+2 })
		}
	}
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGKILL} {
		next := run()
		awaitAnswers()
		worker.signal(signal)
		if awaitAnswers(); signal == syscall.SIGSTOP {
			worker.signal(syscall.SIGCONT)
			worker.awaitOutput("now takes the requests")
			worker.stopIfAble()
		}
		worker = next
	}
}

func TestTheManualsPermissionsServeDurableRequests(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	all := manualsPermissions(t, "A durable pipeline", "Requests to a durable pipeline", answering)
	launchWith := func(t *testing.T, permissions string) (*process, *nats.Conn) {
		return launchRestricted(t, serveFor(t, answeringMeans, usersConfig(permissions)), answeringMeans)
	}
	worker, admin := launchWith(t, all)
	worker.awaitOutput("is ready")
	if first, again := askMean(t, admin, "a", 1, 10), askMean(t, admin, "a", 1, 10); first != 10 || again != 10 {
		t.Errorf("the answers are %v and %v", first, again)
	}
	worker.stopUnrefused()
	for _, c := range [][2]string{{"subscribe", "values.*"}, {"subscribe", "ring.means.intake"}, {"publish", "ring.means.intake"}} {
		t.Run(c[0]+" "+c[1], func(t *testing.T) {
			worker, _ := launchWith(t, withdraw(t, all, c[0], c[1]))
			worker.wantExit(1)
			worker.awaitOutput(`worker: .*may not ` + c[0] + ` to \\?"` + regexp.QuoteMeta(c[1]))
		})
	}
}
