package onnx

import (
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/programtest"
)

// published returns a file of the public test data, which lies beside the repository.
func published(t testing.TB, name string) []byte {
	folder := filepath.Join("..", "..", "..", "..", "..", "shared", "data", "models")
	if _, err := os.Stat(folder); err != nil {
		t.Skip("../shared/data is absent")
	}
	return readFile(t, filepath.Join(folder, name))
}

func link(t testing.TB, data []byte, options Options) *programtest.Runner {
	t.Helper()
	g, err := Read(data, options)
	if err != nil {
		t.Fatal(err)
	}
	runner, err := programtest.Link(g)
	if err != nil {
		t.Fatal(err)
	}
	return runner
}

func run(t testing.TB, runner *programtest.Runner, in map[string][]float64) map[string][]float64 {
	t.Helper()
	out, err := runner.Run(in)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func TestSileroGivesItsPublishedProbabilities(t *testing.T) {
	runner := link(t, published(t, "silero_vad.onnx"), Options{Shapes: map[string][]int{"input": {576}}, Constants: map[string][]float64{"sr": {16000}}})
	wave, lines := published(t, "speech.wav")[44:], strings.Fields(string(published(t, "speech-probabilities.txt")))
	samples := append(make([]float64, 64), convert(len(wave)/2, func(i int) float64 { return float64(int16(binary.LittleEndian.Uint16(wave[2*i:]))) / 32768 })...)
	state := make([]float64, 256)
	for i, line := range lines[:choose(testing.Short(), 50, 500)] {
		out := run(t, runner, map[string][]float64{"input": samples[512*i:][:576], "state": state})
		want, _ := strconv.ParseFloat(line, 64)
		if problem := firstDifference(out["output"], []float64{want}, 1e-4); problem != "" {
			t.Fatalf("chunk %d: %s", i, problem)
		}
		state = out["stateN"]
	}
	t.Logf("%d operations, %d steps, %d bytes for a record", runner.Operations, binary.LittleEndian.Uint32(runner.Data[8:]), runner.ArenaBytes)
}

func TestAd01GivesItsPublishedError(t *testing.T) {
	runner, clip := link(t, published(t, "ad01.onnx"), Options{}), published(t, "ad01-clip.f32")
	frames := convert(len(clip)/4, func(i int) float64 { return float64(math.Float32frombits(binary.LittleEndian.Uint32(clip[4*i:]))) })
	sum := 0.0
	for first := range 196 {
		in := frames[128*first:][:640]
		for _, out := range run(t, runner, map[string][]float64{"x": in}) {
			for i, y := range out {
				sum += (y - in[i]) * (y - in[i])
			}
		}
	}
	if got := sum / (196 * 640); math.Abs(got-9.707108) > 1e-4 {
		t.Errorf("the mean squared error is %v, want 9.707108", got)
	}
}
