package bench

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

const (
	// distinctInputs is prime, so that an input meets every place in a batch.
	distinctInputs = 251

	searchBest = 10

	treeFeatures = 30
	treeInputs   = 4093 // too many paths for a processor to learn their branches

	sileroFile               = "silero_vad.onnx"
	sileroRate               = 16_000
	sileroKeys, sileroChunks = 100, 198 // a key lasts for so many chunks, or about six seconds
	sileroStep, sileroWidth  = 512, 576 // a chunk repeats the end of the one before
)

func denseModel(name string, widths ...int) *model {
	create := func(_ context.Context, bed *testbed, _ *model) (modelCases, error) {
		network, inputs := newNetwork(widths), randomRows(distinctInputs, widths[0], 1)
		return modelCases{inputs, answerAll(inputs, network.predict)}, os.WriteFile(bed.path(name+".onnx"), network.onnx(), 0o600)
	}
	return &model{name: name, kernel: "use: ./" + name + ".onnx", field: "x", library: "onnxruntime", create: create}
}

func searchModel() *model {
	create := func(_ context.Context, bed *testbed, _ *model) (c modelCases, _ error) {
		table, queries := tableOfVectors(), randomRows(distinctInputs, tableCols, 0.1)
		for i, answer := range answerAll(queries, func(query []float32) []float32 { return bestRows(table, query) }) {
			if answer != nil {
				c.inputs, c.answers = append(c.inputs, queries[i]), append(c.answers, answer)
			}
		}
		return c, os.WriteFile(bed.path(tableFile), npyOf(table), 0o600)
	}
	kernel := fmt.Sprintf("use: search, tables: {vectors: %s}, params: {k: %d, metric: dot}", tableFile, searchBest)
	return &model{name: "search", kernel: kernel, field: "vector", library: "faiss", create: create}
}

// bestRows returns the indexes and then the scores of the best rows, or nil if two are so close that rounding could swap them.
func bestRows(table [][tableCols]float32, query []float32) []float32 {
	var best []match
	for i := range table {
		if score := dotInFloat64(table[i][:], query); len(best) <= searchBest || score > best[searchBest].Score {
			best = append(best, match{Index: i, Score: score})
			slices.SortFunc(best, func(a, b match) int { return cmp.Compare(b.Score, a.Score) })
			best = best[:min(len(best), searchBest+1)]
		}
	}
	answer := make([]float32, 2*searchBest)
	for i, row := range best[:searchBest] {
		if row.Score-best[i+1].Score < modelTolerance {
			return nil
		}
		answer[i], answer[searchBest+i] = float32(row.Index), float32(row.Score)
	}
	return answer
}

// treesModel is trained by its peer, so it cannot be measured without that.
func treesModel() *model {
	create := func(ctx context.Context, bed *testbed, m *model) (modelCases, error) {
		return m.askPeer(ctx, bed, randomRows(treeInputs, treeFeatures, 1), treeInputs)
	}
	return &model{name: "trees", kernel: "use: ./trees.json", field: "features", library: "xgboost", create: create}
}

// sileroModel is the voice detector Silero VAD, whose file the user supplies. Its peer gives the answers.
func sileroModel() *model {
	create := func(ctx context.Context, bed *testbed, m *model) (modelCases, error) {
		if bed.opts.Models == "" {
			return modelCases{}, unavailableError("--models must name a folder with " + sileroFile)
		}
		file, err := os.ReadFile(filepath.Join(bed.opts.Models, sileroFile))
		if err != nil {
			return modelCases{}, unavailableError(err.Error())
		}
		if err := os.WriteFile(bed.path(sileroFile), file, 0o600); err != nil {
			return modelCases{}, err
		}
		// With one chunk fewer than there are keys, each key hears them in order, from a start of its own.
		return m.askPeer(ctx, bed, syllables(sileroKeys-1), sileroKeys*sileroChunks)
	}
	kernel := fmt.Sprintf("use: ./%s, shapes: {input: [%d]}, constants: {sr: %d}, carry: {state: stateN}", sileroFile, sileroWidth, sileroRate)
	return &model{name: "silero", kernel: kernel, field: "input", library: "onnxruntime", keys: sileroKeys, create: create}
}

// syllables returns chunks of a sound like a vowel that comes and goes, so that the detector's answers vary.
func syllables(count int) [][]float32 {
	chunks := randomRows(count, sileroWidth, 0.002)
	for i, chunk := range chunks {
		for j := range chunk {
			t := float64(i*sileroStep+j) / sileroRate
			phase, loudness := 2*math.Pi*(130*t+3*math.Sin(7*t)), max(math.Sin(9*t), 0)
			for harmonic := 1.0; harmonic <= 12; harmonic++ {
				chunk[j] += float32(0.2 * loudness * math.Sin(harmonic*phase) / (1 + math.Abs(harmonic-5)))
			}
		}
	}
	return chunks
}

// randomRows returns Gaussian numbers, which are the same in every run.
func randomRows(count, width int, deviation float64) [][]float32 {
	random, cells := rand.New(rand.NewPCG(uint64(count), uint64(width))), make([]float32, count*width)
	for i := range cells {
		cells[i] = float32(deviation * random.NormFloat64())
	}
	return slices.Collect(slices.Chunk(cells, width))
}

// answerAll answers the inputs on all cores.
func answerAll(inputs [][]float32, answer func([]float32) []float32) [][]float32 {
	answers := make([][]float32, len(inputs))
	var running sync.WaitGroup
	for i, input := range inputs {
		running.Go(func() { answers[i] = answer(input) })
	}
	running.Wait()
	return answers
}

// dotInFloat64 keeps the rounding of an expected answer out of a comparison.
func dotInFloat64(a, b []float32) (sum float64) {
	for i, x := range a {
		sum += float64(x) * float64(b[i])
	}
	return sum
}
