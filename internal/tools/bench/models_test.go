package bench

import (
	"math"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/ringbus/ringbus/internal/worker"
)

func TestModelRowsWithoutPythonShowWhatTheyCan(t *testing.T) {
	if testing.Short() || runtime.GOOS != "linux" {
		t.Skip("it compiles kernels for the native backend")
	}
	t.Parallel()
	opts := briefly("dense", "dense-single", "search-single", "trees", "silero")
	opts.Backends, opts.Python = []string{"go", "native"}, "no-such-python"
	report, err := Run(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	measured := map[string]bool{}
	for _, r := range report.Rows {
		measured[r.Row+" on "+string(r.Backend)] = r.Ringbus.Median > 0
		if r.Verdict != notMeasured || r.Ratio.Median != 0 || !strings.Contains(r.Note, "no-such-python") && !strings.Contains(r.Note, "--models") {
			t.Errorf("%+v", r)
		}
	}
	want := map[string]bool{"dense on native": true, "dense-single on native": true, "search-single on native": true, "trees on native": false, "silero on native": false}
	if diff := cmp.Diff(want, measured); diff != "" || !report.OK {
		t.Errorf("ok is %v; -want +measured:\n%s", report.OK, diff)
	}
}

func TestANetworksFileGivesItsAnswersAndNoOthers(t *testing.T) {
	t.Parallel()
	bed, err := newTestbed(t.Context(), briefly())
	if err != nil {
		t.Fatal(err)
	}
	defer bed.close()
	m := denseModel("small", 3, 5, 4, 1)
	for _, d := range []delivery{oneAtATime, forAGPU} {
		if s, err := bed.runTurn(t.Context(), m.ringbusTrial(d), worker.Go); err != nil || s.rate <= 0 {
			t.Errorf("with %d records a message: %+v, %v", d.records, s, err)
		}
	}
	m.cases.answers[7][0] += 2 * modelTolerance
	if _, err := bed.runTurn(t.Context(), m.ringbusTrial(inBatches), worker.Go); err == nil || !strings.Contains(err.Error(), "record 7 gave") {
		t.Errorf("a wrong answer gave %v", err)
	}
}

func TestTheGPURowsAreComparedWithNative(t *testing.T) {
	comparisons, _ := modelRows().comparisons([]backend{{name: worker.Go}, {name: worker.CUDA}})
	last := comparisons[len(comparisons)-1]
	if last.name != "search-gpu" || last.ours.backend != worker.CUDA || last.baseline.backend != worker.Native {
		t.Errorf("%s compares %s with %s", last.name, last.ours.backend, last.baseline.backend)
	}
}

func TestAModelsResultsMustMatchInOrder(t *testing.T) {
	number := func(name string, value float64) map[string]float64 { return map[string]float64{name: value} }
	found := func(index int) modelResult { return modelResult{Indexes: []int{index}, Scores: []float64{1}} }
	encode := func(results ...any) []byte {
		payload, err := msgpack.Marshal(results)
		if err != nil {
			t.Fatal(err)
		}
		return payload
	}
	right := encode(number("output", 0), found(49_999))
	for want, payload := range map[string][]byte{
		"record 2 gave [NaN]":      encode(number("prediction", math.NaN())),
		"record 2 gave []":         encode(number("other", 0)),
		"record 2 gave [49999 1]":  encode(found(49_999)),
		"record 3 gave [49998 1]":  encode(number("output", 0), found(49_998)),
		"record 3: unexpected EOF": right[:len(right)-1],
		"nothing that was sent":    append(encode(number("output", 0)), 0),
	} {
		c := modelChecker{answers: [][]float32{{0}, {49_999, 1}}, passed: make([][]byte, 2)}
		if err := c.check(right); err != nil {
			t.Fatal(err)
		}
		if err := c.check(payload); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestKeysTakeTurnsAndAreReplacedWhenTheAnswersRepeat(t *testing.T) {
	m := model{field: "x", keys: 2, cases: modelCases{inputs: [][]float32{{0}, {1}, {2}}, answers: make([][]float32, 4)}}
	type record struct {
		Key string    `msgpack:"key"`
		X   []float32 `msgpack:"x"`
	}
	var got []record
	_, payload := m.messages(3)(1)
	if err := msgpack.Unmarshal(payload, &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]record{{"1", []float32{0}}, {"2", []float32{1}}, {"3", []float32{2}}}, got); diff != "" {
		t.Error(diff)
	}
}
