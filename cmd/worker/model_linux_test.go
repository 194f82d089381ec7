package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/modeltest"
)

const sileroPipeline = `
name: vad
durable: %v
lease: 1s
topics:
  chunks: {subject: "audio.{key}", codec: raw}
  speech: {subject: "speech.{key}"}
kernels:
  detect: {use: %q, subscribes: chunks, publishes: speech, shapes: {input: [576]}, constants: {sr: 16000}, carry: {state: stateN}}
`

// readSpeech returns the chunks of a recording as raw records, and what ONNX Runtime gives for each.
func readSpeech(t *testing.T) (chunks [][]byte, probabilities []float64) {
	const overlap, fresh = 64, 512
	_, sound, _ := bytes.Cut([]byte(readText(t, conformance.Data(t, "models", "speech.wav"))), []byte("data"))
	samples := make([]byte, 4*overlap)
	for sound = sound[4:]; len(sound) > 0; sound = sound[2:] { // after the length
		samples = binary.LittleEndian.AppendUint32(samples, math.Float32bits(float32(int16(binary.LittleEndian.Uint16(sound)))/32768))
	}
	for i, text := range strings.Fields(readText(t, conformance.Data(t, "models", "speech-probabilities.txt"))) {
		p, err := strconv.ParseFloat(text, 64)
		must(t, err)
		chunks, probabilities = append(chunks, samples[4*fresh*i:][:4*(overlap+fresh)]), append(probabilities, p)
	}
	return chunks, probabilities
}

func TestModelSileroGivesItsProbabilities(t *testing.T) { testSilero(t, false) }

func TestModelSileroIsExactThroughAKill(t *testing.T) { testSilero(t, true) }

func testSilero(t *testing.T, durable bool) {
	skipIfShort(t)
	chunks, want := readSpeech(t)
	model, err := filepath.Abs(conformance.Data(t, "models", "silero_vad.onnx"))
	must(t, err)
	onEachBackend(t, func(t *testing.T, backend string) {
		keys, c := 2, newCluster(t, bus.ServerOptions{NoSync: true})
		if backend == "native" {
			keys = 100
		}
		start := func() *process {
			worker := c.start(fmt.Sprintf(sileroPipeline, durable, model), "--backend", backend)
			worker.awaitOwning(1)
			return worker
		}
		worker := start()
		nextResult := c.results("vad", "speech.*", durable)

		seen, sent, received := make([]int, keys), 0, 0
		receiveUpTo := func(count int) {
			for ; received < count; received++ {
				subject, data := nextResult()
				key, _ := strconv.Atoi(strings.TrimPrefix(subject, "speech."))
				got := struct{ Output float64 }{math.NaN()}
				must(t, json.Unmarshal(data, &got))
				if seen[key]++; seen[key] > len(want) || !(math.Abs(got.Output-want[seen[key]-1]) <= 1e-4) {
					t.Fatalf("result %d of key %d is %s", seen[key], key, data)
				}
			}
		}
		for round := range len(chunks) + keys {
			for key := range keys {
				if i := round - key; i >= 0 && i < len(chunks) { // each key is a chunk behind the one before, so no two have the same state
					must(t, c.client.Publish(fmt.Sprint("audio.", key), chunks[i]))
					sent++
				}
			}
			if durable && round == (len(chunks)+keys)/2 {
				worker.signal(syscall.SIGKILL)
				worker = start()
			}
			receiveUpTo(sent - 10*keys) // some are always on their way
		}
		receiveUpTo(keys * len(want))
	})
}

// results returns a function that gives a pipeline's next result: from its stream if it is durable.
func (c *cluster) results(pipeline, filter string, durable bool) func() (subject string, data []byte) {
	if !durable {
		live := subscribe(c.t, c.client, filter)
		return func() (string, []byte) { m := next(c.t, live); return m.Subject, m.Data }
	}
	js, err := jetstream.New(c.client, jetstream.WithDefaultTimeout(timeout))
	must(c.t, err)
	stored, err := js.OrderedConsumer(c.t.Context(), "RING_"+pipeline, jetstream.OrderedConsumerConfig{FilterSubjects: []string{filter}})
	must(c.t, err)
	reader, err := stored.Messages()
	must(c.t, err)
	c.t.Cleanup(reader.Stop)
	return func() (string, []byte) {
		m, err := reader.Next(jetstream.NextMaxWait(timeout))
		must(c.t, err)
		return m.Subject(), m.Data()
	}
}

const carryingPipeline = `
name: sums
durable: true
lease: 1s
topics: {in: {subject: "in.{key}"}, out: {subject: "out.{key}"}}
kernels: {sum: {use: %q, subscribes: in, publishes: out, carry: {h: hn}}}
`

func TestCarriedStateIsOrdinaryState(t *testing.T) {
	skipIfShort(t)
	c, models := newCluster(t, bus.ServerOptions{}), modeltest.Folder(t)
	pipeline := func(model string) string { return fmt.Sprintf(carryingPipeline, filepath.Join(models, model)) }
	run := func(model, backend string) *process {
		worker := c.start(pipeline(model), "--backend", backend)
		worker.awaitOwning(1)
		return worker
	}
	worker := run("sum.onnx", "go")
	nextResult := c.results("sums", "out.*", true)
	exchange := func(total int) {
		t.Helper()
		must(t, c.client.Publish("in."+strings.Repeat("k", 72), []byte(`{"x": [1, 2]}`)))
		if _, got := nextResult(); string(got) != fmt.Sprintf(`{"total":%d}`, total) {
			t.Fatalf("got %s, want a total of %d", got, total)
		}
	}
	stop := func() {
		worker.signal(syscall.SIGTERM)
		worker.wantExit(0)
	}
	exchange(3)
	worker.signal(syscall.SIGKILL)

	// A replay needs the same weights, but not the same backend.
	c.launch(pipeline("doubled.onnx")).awaitOutput("other code or parameters")
	worker = run("sum.onnx", conformance.Names()[len(conformance.Names())-1])
	exchange(6)
	stop()
	worker = run("doubled.onnx", "go")
	exchange(12)
	stop()

	ctl := func(input string, args ...string) string {
		cmd := exec.Command("worker", append([]string{"ctl", "--server", c.url}, args...)...)
		cmd.Stdin, cmd.Stderr = strings.NewReader(input), t.Output()
		out, err := cmd.Output()
		must(t, err)
		return string(out)
	}
	exported := ctl("", "export", "--pipeline", "sums")
	if !strings.Contains(exported, `"state":{"h":[4,8]}`) {
		t.Fatalf("the export is %s", exported)
	}
	ctl(strings.Replace(exported, "[4,8]", "[100,0]", 1), "import", "-", "--pipeline", writeFile(t, "p.yaml", pipeline("sum.onnx")))
	run("sum.onnx", "go")
	exchange(103)
}
