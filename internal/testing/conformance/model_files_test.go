package conformance

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/plan"
)

// answers is what a model's own library gives for some records. It lies beside the model, as NAME.json or NAME.answers.json.
type answers struct {
	Shapes, Constants, Carry json.RawMessage
	Records                  []struct {
		In, Out map[string]any
	}

	model string
}

// TestModelFilesGiveTheSameBitsOnEachBackend takes the readers' test models from their files to their payloads.
func TestModelFilesGiveTheSameBitsOnEachBackend(t *testing.T) {
	SkipIfShort(t)
	folder := cmp.Or(os.Getenv("RINGBUS_TEST_MODELS"), filepath.Join(moduleRoot(), "internal", "compiler", "model"))
	if _, err := os.Stat(folder); err != nil {
		t.Skipf("away from the source, RINGBUS_TEST_MODELS must name a folder with onnx/testdata and trees/testdata: %v", err)
	}
	for _, reader := range []string{"onnx", "trees"} {
		t.Run(reader, func(t *testing.T) {
			models := readAnswers(t, filepath.Join(folder, reader, "testdata"))
			checkAnswers(t, models, nil)
			if !*everyModel {
				models = covering(t, models)
			}
			checkAnswers(t, models, Backends(t))
		})
	}
}

var everyModel = flag.Bool("every-model", false, "compile each of the readers' test models, which takes minutes")

// covering returns a few models that together use every routine that any does. Only those differ in their C++.
func covering(t *testing.T, models []answers) (chosen []answers) {
	kernels, covered := stageOf(t, models).Graph.Kernels, map[program.Routine]bool{}
	for {
		best, most := 0, 0
		for i := range kernels {
			added := slices.DeleteFunc(slices.Clone(kernels[i].Def.Program.Routines), func(r program.Routine) bool { return covered[r] })
			if len(added) > most {
				best, most = i, len(added)
			}
		}
		if most == 0 {
			return chosen
		}
		chosen = append(chosen, models[best])
		for _, r := range kernels[best].Def.Program.Routines {
			covered[r] = true
		}
	}
}

func readAnswers(t *testing.T, folder string) (all []answers) {
	models, _ := filepath.Glob(filepath.Join(folder, "*"))
	deeper, _ := filepath.Glob(filepath.Join(folder, "*", "*.onnx"))
	for _, model := range append(models, deeper...) {
		ext, ending := filepath.Ext(model), ".answers.json"
		if ext == ".onnx" {
			ending = ".json"
		}
		text, err := os.ReadFile(strings.TrimSuffix(model, ext) + ending)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		a := answers{model: model}
		if err := errors.Join(err, json.Unmarshal(text, &a)); err != nil {
			t.Fatalf("%s: %v", model, err)
		}
		all = append(all, a)
	}
	if len(all) == 0 {
		t.Fatalf("%s has no models with answers", folder)
	}
	return all
}

// stageOf returns a stage in which each model has an input of its own.
func stageOf(t *testing.T, models []answers) *plan.Stage {
	topics, kernels := map[string]any{"out": map[string]string{"subject": "out"}}, map[string]any{}
	for i, a := range models {
		name := fmt.Sprintf("m%03d", i)
		topics[name] = map[string]string{"subject": name, "codec": "msgpack"}
		kernels[name] = map[string]any{"use": a.model, "subscribes": name, "publishes": "out", "shapes": a.Shapes, "constants": a.Constants, "carry": a.Carry}
	}
	src, _ := json.MarshalIndent(map[string]any{"name": "models", "topics": topics, "kernels": kernels}, "", " ")
	p, err := plan.Parse("models.yaml", src, plan.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return p.Stages[0]
}

func checkAnswers(t *testing.T, models []answers, compared []executor.Backend) {
	stage := stageOf(t, models)
	var inputs []Input
	var wanted []map[string]any
	for i, a := range models {
		in := stage.Inputs[i]
		for _, r := range a.Records {
			decoder, record := in.Codec.NewDecoder(), make([]byte, stage.Graph.Rings[in.Rings[0]].Record.Size)
			payload, err := msgpack.Marshal(withNaN(r.In))
			if decoder.Reset(payload); err != nil || !decoder.More() {
				t.Fatalf("%s: no record: %v", a.model, err)
			}
			if refused := decoder.Next([][]byte{record}); refused != nil {
				t.Fatalf("%s: %v", a.model, refused)
			}
			inputs, wanted = append(inputs, Input{Ring: in.Rings[0], Record: record}), append(wanted, r.Out)
		}
	}
	outputs := Run(t, goexec.Backend{}, stage.Graph, inputs)
	for _, backend := range compared {
		if difference := Differ(outputs, Run(t, backend, stage.Graph, inputs)); difference != "" {
			t.Errorf("%s differs from go: %s", backend.Name(), difference)
		}
	}
	if len(outputs) != len(inputs) {
		t.Fatalf("%d records give %d results", len(inputs), len(outputs))
	}
	for i, out := range outputs {
		name := filepath.Base(models[inputs[i].Ring].model)
		if out.Fault != "" {
			t.Fatalf("%s: %s", name, out.Fault)
		}
		payload, refused := stage.Routes[out.Ring][0].Codec.NewEncoder().Append(nil, out.Record, nil)
		var got map[string]any
		if err := json.Unmarshal(payload, &got); err != nil || refused != nil {
			t.Fatal(name, err, refused)
		}
		for field, want := range wanted[i] {
			if _, isLabel := got[field].(string); isLabel { // the answers give only its number
				continue
			}
			if !slices.EqualFunc(elementsOf(got[field]), elementsOf(want), sameAnswer) {
				t.Errorf("%s: %s is %v, want %v", name, field, got[field], want)
			}
		}
	}
}

// withNaN returns flat fields with NaN in place of each null, which stands for it in JSON.
func withNaN(fields map[string]any) map[string][]any {
	flat := map[string][]any{}
	for name, value := range fields {
		flat[name] = []any{}
		for _, element := range elementsOf(value) {
			flat[name] = append(flat[name], cmp.Or[any](element, math.NaN()))
		}
	}
	return flat
}

func elementsOf(value any) (elements []any) {
	list, isList := value.([]any)
	if !isList {
		return []any{value}
	}
	for _, item := range list {
		elements = append(elements, elementsOf(item)...)
	}
	return elements
}

func sameAnswer(got, want any) bool {
	x, isNumber := got.(float64)
	if got == true {
		x = 1
	}
	y, wantsNumber := want.(float64)
	_, isBool := got.(bool)
	return got == want || (isNumber || isBool) && wantsNumber && math.Abs(x-y) <= 1e-4*max(1, math.Abs(y))
}
