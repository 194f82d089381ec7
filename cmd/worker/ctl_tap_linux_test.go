package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/partition/tap"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
)

// tappedMeans has a topic of each kind: an input, one within a stage, one between stages, and an output.
const tappedMeans = `
name: means
topics:
  values:  {subject: "values.{key}"}
  inside:  {}
  between: {}
  means:   {subject: "means.{key}"}
kernels:
  copy:  {use: ewma, stage: first, subscribes: [values], publishes: [inside], params: {alpha: 1}}
  other: {use: ewma, stage: first, subscribes: [values], rename: {value: level}, publishes: {out: []}}
  mean:  {use: ewma, stage: first, subscribes: [inside], publishes: [between], params: {alpha: 0.5}}
  last:  {use: ewma, stage: second, subscribes: [between], rename: {value: mean}, publishes: [means], params: {alpha: 1}}
stages: {first: {partitions: 2}}
`

func startTap(t *testing.T, url, args string) *process {
	t.Helper()
	p := launch(t, ctlAt(url, "tap --pipeline means "+args))
	p.awaitOutput("Tapping topic")
	return p
}

// endTap interrupts a tap, and returns its records.
func endTap(p *process) (records []tap.Record) {
	p.t.Helper()
	p.signal(os.Interrupt)
	p.wantExit(0)
	for line := range strings.Lines(p.printed.String()) {
		if strings.HasPrefix(line, "{") {
			records = append(records, tap.Record{})
			must(p.t, json.Unmarshal([]byte(line), &records[len(records)-1]))
		}
	}
	p.awaitOutput(fmt.Sprintf(`Showed %d records?\.`, len(records)))
	return records
}

func wantPayloads(t *testing.T, records []tap.Record, key, want string) {
	t.Helper()
	var got []string
	for _, r := range records {
		if r.Key == key {
			got = append(got, string(r.Payload))
		}
	}
	if strings.Join(got, " ") != want {
		t.Errorf("the key %.10s has %s, want %s", key, got, want)
	}
}

func TestATapFollowsEachKindOfTopicThroughRestartsAndReloads(t *testing.T) {
	skipIfShort(t)
	onEachBackend(t, func(t *testing.T, backend string) {
		for _, durable := range []bool{false, true} {
			t.Run(fmt.Sprint("durable ", durable), func(t *testing.T) {
				t.Parallel()
				tapThroughRestartsAndReloads(t, backend, durable)
			})
		}
	})
}

func tapThroughRestartsAndReloads(t *testing.T, backend string, durable bool) {
	long := strings.Repeat("k", 255)
	server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Data: t.TempDir()})
	must(t, err)
	t.Cleanup(server.Close)
	text, url := fmt.Sprint(tappedMeans, "durable: ", durable), server.URL()
	file := writeFile(t, "means.yaml", text)
	var workers []*process
	for range 2 {
		cmd := workerCommand(file, "--backend", backend, "--max-partitions", "1", "--server", url)
		cmd.Args = slices.Delete(cmd.Args, 5, 7) // --listen
		workers = append(workers, launch(t, cmd))
	}
	for _, w := range workers {
		w.awaitOutput("is ready")
	}
	client := connect(t, url)
	means := subscribe(t, client, "means.*")
	send := func(value int) {
		for _, key := range []string{"a", "b", long} {
			must(t, client.Publish("values."+key, fmt.Appendf(nil, `{"value":%d,"level":1,"unread":0}`, value)))
			next(t, means)
		}
	}
	send(8)
	taps := map[string]*process{}
	for _, args := range []string{"values", "inside", "between", "means", "inside --key " + long} {
		taps[args] = startTap(t, url, args)
	}
	send(4)
	runCtl(t, url, "reset first --level "+map[bool]string{false: "context", true: "hard"}[durable], 0, "") // hard replays the log
	send(2)
	for i, change := range [][2]string{{"alpha: 0.5", "alpha: 0.25"}, {"other: {", "other: {max_keys: 100, "}} { // new data, and new code
		text = strings.Replace(text, change[0], change[1], 1)
		must(t, os.WriteFile(file, []byte(text), 0o600))
		runCtl(t, url, "reload", 0, "is reloaded")
		send(8 + i)
	}
	const inside = `{"value":4,"mean":4} {"value":2,"mean":2} {"value":8,"mean":8} {"value":9,"mean":9}`
	for topic, want := range map[string]string{
		"values":  `{"value":4,"level":1} {"value":2,"level":1} {"value":8,"level":1} {"value":9,"level":1}`,
		"inside":  inside,
		"between": `{"value":4,"mean":6} {"value":2,"mean":4} {"value":8,"mean":5} {"value":9,"mean":6}`,
		"means":   `{"value":6,"mean":6} {"value":4,"mean":4} {"value":5,"mean":5} {"value":6,"mean":6}`,
	} {
		records := endTap(taps[topic])
		for _, key := range []string{"a", "b", long} {
			wantPayloads(t, records, key, want)
		}
		if r := records[0]; r.Topic != topic || (r.Seq != 0) != durable || (r.Kernel == "") != (topic == "values") || r.Time.IsZero() {
			t.Errorf("got %+v", r)
		}
		if topic != "means" && !slices.ContainsFunc(records, func(r tap.Record) bool { return r.Partition != records[0].Partition }) {
			t.Errorf("all of %s came from one partition", topic)
		}
	}
	records := endTap(taps["inside --key "+long])
	wantPayloads(t, records, long, inside)
	wantPayloads(t, records, "a", "")
}

func TestATapThatIsNotReadCountsWhatItDropsAndEndsWithItsClient(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	worker := start(t, workerCommand(writeFile(t, "means.yaml", strings.Replace(tappedMeans, `"means.{key}"`, `"means.{key}", batch: 1000`, 1)), "--backend", "go"))
	url, client := worker.awaitOutput(`NATS +(\S+)`), worker.client()
	runCtl(t, url, "tap insid", 1, `no topic "insid"; did you mean inside\? Its topics are values, inside, between, means\n$`)
	runCtl(t, url, "tap values --pipeline other", 1, `no worker of the pipeline other answers`)

	var notes logtest.Buffer
	blocked := ctlAt(url, "tap inside")
	blocked.Stderr = &notes
	pipe, err := blocked.StdoutPipe()
	must(t, err)
	must(t, blocked.Start())
	t.Cleanup(func() { _ = blocked.Process.Kill(); _ = blocked.Wait() }) // it may have exited already
	eventually.True(t, "the tap starts", func() bool { return strings.Contains(notes.String(), "Tapping") })
	killed, first, rare := startTap(t, url, "inside"), startTap(t, url, "values --limit 2"), startTap(t, url, "inside --key rare")
	killed.signal(syscall.SIGKILL)

	const messages, records = 100, 1000
	flood(t, client, messages, records)
	first.wantExit(0)
	first.awaitOutput(`Tapping.*\n(\{.*\n){2}Showed 2 records\.`)
	wantPayloads(t, endTap(rare), "rare", `{"value":1,"mean":1}`)

	must(t, blocked.Process.Signal(os.Interrupt))
	shown := countLines(t, pipe)
	must(t, blocked.Wait())
	total := messages*records + 1
	if want := fmt.Sprintf("Showed %d records, and dropped %d.", shown, total-shown); shown == 0 || !strings.Contains(notes.String(), want) {
		t.Errorf("want %q, got:\n%s", want, &notes)
	}
	worker.awaitOutput(`ended a tap, since its client no longer asks for records.* topic=inside`)
	if logged := strings.Count(worker.printed.String(), "order=tap"); logged != 4 {
		t.Errorf("%d taps were logged, want 4", logged)
	}

	last := startTap(t, url, "inside")
	worker.signal(syscall.SIGKILL) // and so its server
	last.awaitOutput("does not answer")
	endTap(last)
}

// flood returns once the pipeline has handled some batches of one key, and a record of the key rare among them.
func flood(t *testing.T, client *nats.Conn, messages, records int) {
	means := subscribe(t, client, "means.*")
	batch := []byte(strings.Repeat(`{"value":1,"level":1}`+"\n", records))
	for i := range messages {
		must(t, client.Publish("values.busy", batch))
		if i == messages-2 {
			must(t, client.Publish("values.rare", []byte(`{"value":1,"level":1}`)))
		}
	}
	for results := 0; results <= messages*records; {
		results += strings.Count(string(next(t, means).Data), "mean")
	}
}

func countLines(t *testing.T, r io.Reader) (count int) {
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		if count++; !json.Valid(lines.Bytes()) {
			t.Fatal("line " + strconv.Itoa(count) + " is " + lines.Text())
		}
	}
	must(t, lines.Err())
	return count
}
