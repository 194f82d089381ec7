package main

import (
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/modeltest"
	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed model_kernel_test.go
var showSource []byte

const withShow = "RINGBUS_TEST_WITH_SHOW"

func init() {
	if os.Getenv(withShow) == "" {
		return
	}
	if err := ringkernel.Register("show", "show.go", showSource, ringkernel.Stateless((*Show).OnVerdict)); err != nil {
		panic(err)
	}
}

// startBesideModels runs a pipeline whose file lies among those of package modeltest.
func startBesideModels(t *testing.T, pipeline, backend string) *process {
	path := filepath.Join(modeltest.Folder(t), "p.yaml")
	saveText(t, path, pipeline)
	cmd := workerCommand(path, "--backend", backend)
	cmd.Env = append(cmd.Env, withShow+"=1")
	return start(t, cmd)
}

const passingPipeline = `
name: passing
topics:
  payments: {subject: "in.{key}"}
  totals:   {subject: "totals.{key}"}
  risks:    {}
  verdicts: {subject: "verdicts.{key}"}
  means:    {subject: "means.{key}"}
kernels:
  sum:  {use: ./sum.onnx, subscribes: payments, publishes: totals, inputs: {x: [amount, fee]}, carry: {h: hn}}
  risk: {use: ./risk.json, subscribes: totals, publishes: risks}
  show: {use: show, stage: late, subscribes: risks, publishes: verdicts}
  mean: {use: ewma, subscribes: risks, publishes: means, rename: {value: amount}, params: {alpha: 1}}
`

func TestFieldsPassThroughModels(t *testing.T) {
	t.Parallel()
	onEachBackend(t, func(t *testing.T, backend string) {
		if backend != "go" {
			skipIfShort(t)
		}
		client := startBesideModels(t, passingPipeline, backend).client()
		totals, verdicts, means, dead := subscribe(t, client, "totals.*"), subscribe(t, client, "verdicts.*"), subscribe(t, client, "means.*"), subscribe(t, client, "ring.passing.dead")
		for _, c := range []struct{ key, payment, total, verdict, amount string }{
			{
				"a", `{"amount":8,"fee":0.5,"age":60,"shop":"café","items":[1.5,2],"card":{"chip":true}}`, "8.5",
				`"prediction":11,"amount":8,"shop":"café","limit":500,"items":[1.5,2],"card":{"chip":true,"issued":"1970-01-01T00:00:00Z"}`, "8",
			},
			{ // no float32 holds this amount, which the trees class with a missing one
				"b", `{"amount":16777217,"fee":0,"age":20,"shop":"","limit":-3,"items":[],"card":{"chip":false,"issued":"2030-01-02T03:04:05Z"}}`, "16777216",
				`"prediction":100,"amount":16777217,"shop":"","limit":-3,"items":[],"card":{"chip":false,"issued":"2030-01-02T03:04:05Z"}`, "16777217",
			},
			{
				"a", `{"amount":2,"fee":[[1]],"age":20,"shop":"x","items":[3],"card":{"chip":true}}`, "11.5",
				`"prediction":0,"amount":2,"shop":"x","limit":500,"items":[3],"card":{"chip":true,"issued":"1970-01-01T00:00:00Z"}`, "2",
			},
		} {
			must(t, client.Publish("in."+c.key, []byte(`{"amount":1,"fee":1,"items":[],"card":{"chip":true}}`)))
			if reason := next(t, dead).Header.Get("Ring-Error"); !strings.Contains(reason, `"shop"`) {
				t.Errorf("a record with no shop gives %q", reason)
			}
			must(t, client.Publish("in."+c.key, []byte(c.payment)))
			wantNext(t, totals, "totals."+c.key, `{"total":`+c.total+`}`)
			wantNext(t, verdicts, "verdicts."+c.key, `{"total":`+c.total+`,`+c.verdict+`}`)
			wantNext(t, means, "means."+c.key, `{"value":`+c.amount+`,"mean":`+c.amount+`}`)
		}
	})
}

func TestModelAd01GivesItsPublishedError(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const frames, bands, window = 200, 128, 5
	data, err := os.ReadFile(conformance.Data(t, "models", "ad01-clip.f32"))
	must(t, err)
	var clip [frames][bands]float32
	_, err = binary.Decode(data, binary.LittleEndian, &clip)
	must(t, err)
	model, err := filepath.Abs(conformance.Data(t, "models", "ad01.onnx"))
	must(t, err)
	pipeline := fmt.Sprintf(`
name: ad01
topics: {windows: {subject: in}, rebuilt: {subject: out}}
kernels: {rebuild: {use: %q, subscribes: windows, publishes: rebuilt, rename: {x: frames}}}`, model)

	onEachBackend(t, func(t *testing.T, backend string) {
		client := start(t, workerCommand(writeFile(t, "p.yaml", pipeline), "--backend", backend)).client()
		results := subscribe(t, client, "out")
		for i := range frames - window + 1 {
			payload, err := json.Marshal(map[string][][bands]float32{"frames": clip[i : i+window]})
			must(t, errors.Join(err, client.Publish("in", payload)))
		}
		squares := 0.0
		for i := range frames - window + 1 {
			var got struct {
				Values [window * bands]float64 `json:"y"`
			}
			must(t, json.Unmarshal(next(t, results).Data, &got))
			for j, value := range got.Values {
				squares += math.Pow(value-float64(clip[i+j/bands][j%bands]), 2)
			}
		}
		if mean := squares / ((frames - window + 1) * window * bands); !(math.Abs(mean-9.707108) < 1e-4) {
			t.Errorf("the mean squared error is %v", mean)
		}
	})
}
