package worker_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/internal/worker/status"
)

func wantSame[Value any](t *testing.T, what string, got, wanted Value) {
	t.Helper()
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// steadyWorker is two seconds older at each poll. Its graph has a long edge, feedback, and a kernel that runs elsewhere.
func steadyWorker(polls uint64) status.Snapshot {
	return status.Snapshot{
		Pipeline: "plant", Worker: "edge", State: "ready", Uptime: 2 * float64(polls),
		Topics: []status.Topic{
			{Name: "readings", Subject: "s.{key}", To: []string{"score", "judge"}, Records: 5000 * polls, Depth: 512, Capacity: 1024},
			{Name: "scores", From: []string{"score"}, To: []string{"judge"}, Capacity: 64},
			{Name: "again", From: []string{"judge"}, To: []string{"score"}},
		},
		Kernels: []status.Kernel{
			{Name: "score", Use: "Gaussian", Stage: "main", Copies: 2, Handled: 5000 * polls, Busy: float64(polls)},
			{Name: "judge", Use: "Judge", Stage: "late"},
		},
		Stages: []status.Stage{{
			Name: "main", Backend: "cuda", Mode: "paused", Partitions: 4, Owned: []int{0, 2},
			Counters: stats.Counters{In: 5000 * polls, Out: 50 * polls, Dropped: 3}, Waiting: 7, Restarts: 1,
			Bounds: []float64{0.001, 0.002, 0.004}, Latency: []uint64{1000, 80 * polls, 20 * polls, 0},
		}},
		Devices: []status.Device{{
			Name: "cuda:0", Status: "degraded", Reasons: []string{"it is hot"}, Sensors: []status.Sensor{{Name: "temperature", Value: "88 °C"}},
		}},
	}
}

func TestThePageMakesRatesAndPercentilesOfTotals(t *testing.T) {
	t.Parallel()
	var polls atomic.Uint64
	mux := http.NewServeMux()
	status.Mount(mux, func() status.Snapshot { return steadyWorker(polls.Add(1)) })
	server := httptest.NewServer(mux)
	defer server.Close()

	page := browse(t, server.URL)
	wantSame(t, "totals", texts(page, "total"), []string{"Records in|2.5K/s", "Records out|25/s", "Messages waiting|7", "Dead letters|0", "Dropped|3"})
	wantSame(t, "the graph", texts(page, "node"), []string{
		"readings|s.{key}|2.5K/s|512 of 1.02K", "score|Gaussian in main|2.5K/s|25% busy", "scores|between kernels|0/s|0 of 64",
		"judge|Judge in late|not running here", "again|between kernels|not running here",
	})
	wantSame(t, "edges, and those that flow", []int{len(elements(page, "edge")), len(elements(page, "flowing"))}, []int{6, 2})
	wantSame(t, "stages", texts(page, "stage"), []string{
		"main|latency on cuda|paused|1 ms|10 ms|100 ms|median|1.6 ms|p99|3.9 ms|partitions|2 of 4|restarts|1",
	})
	wantSame(t, "the latency's curves", len(elements(elements(page, "plot")[0], "curve")), 2)
	wantSame(t, "devices", texts(page, "devices"), []string{"cuda:0|degraded|temperature|88 °C|it is hot"})
	var places []string
	for _, node := range elements(page, "node") {
		places = append(places, attribute(node, "transform"))
	}
	wantSame(t, "the places that nodes have", len(slices.Compact(slices.Sorted(slices.Values(places)))), 5)
}

func TestThePageShowsARunningPipelineAndKeepsHostileTextAsText(t *testing.T) {
	t.Parallel()
	const subject, markup = "values.<b>k</b>", `</code><img src="status/icon.svg" onload="document.title='ran'"><script>document.title='ran'</script>`
	o := newOperator(t, false)
	w := o.worker(twoStages, worker.Options{ShowPayloads: true})
	o.send(1)
	must(t, o.client.Publish(subject, []byte(markup+"\u202e\x00\xff")))
	o.command(o.members(1), control.Barrier, control.Request{Barrier: "done"})

	var snapshot struct{ Topics []status.Topic }
	text, err := fetch(w.HTTPURL() + "/status/snapshot")
	must(t, err)
	must(t, json.Unmarshal(text, &snapshot))
	for _, topic := range snapshot.Topics {
		wantSame(t, "the records of "+topic.Name, topic.Records, 1)
	}

	page := browse(t, w.HTTPURL())
	wantSame(t, "the title", elements(page, "title")[0].FirstChild.Data, "two · Ringbus")
	wantSame(t, "the state", texts(page, "state"), []string{"ready"})
	wantSame(t, "the graph's names", texts(page, "name"), []string{"values", "first", "middle", "second", "means"})
	wantSame(t, "a kernel", texts(page, "kernel")[1], "second|ewma in b|0/s|1 key")
	wantSame(t, "the device", strings.Split(texts(page, "devices")[0], "|")[0], "cpu")
	letters := elements(page, "dead")[0]
	wantSame(t, "the payload", texts(letters, "code"), []string{markup + `\u{202e}\x00\xff`})
	wantSame(t, "the subject", texts(letters, "bdi")[0], subject)
	wantSame(t, "elements made of text", len(slices.Concat(elements(letters, "img"), elements(letters, "script"), elements(letters, "b"))), 0)
}
