package bench

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
)

const (
	heavyInputs  = "heavy.in"
	heavyResults = "heavy.out"

	treeSteps    = 2048
	blockSamples = 4096
	tableRows    = 50_000
	tableCols    = 128
	tableFile    = "vectors.npy"
)

type contract struct {
	ID       int     `json:"id"`
	Call     bool    `json:"call"`
	American bool    `json:"american"`
	Spot     float64 `json:"spot"`
	Strike   float64 `json:"strike"`
	Rate     float64 `json:"rate"`
	Yield    float64 `json:"yield"`
	Vol      float64 `json:"vol"`
	Years    float64 `json:"years"`
}

type quote struct {
	ID    int     `json:"id"`
	Price float64 `json:"price"`
	Delta float64 `json:"delta"`
	Gamma float64 `json:"gamma"`
}

type recording struct {
	ID      int                   `json:"id"`
	Rate    float64               `json:"rate"`
	Samples [blockSamples]float64 `json:"samples"`
}

type tone struct {
	ID       int     `json:"id"`
	PeakHz   float64 `json:"peak_hz"`
	Peak     float64 `json:"peak"`
	RMS      float64 `json:"rms"`
	Kurtosis float64 `json:"kurtosis"`
}

type query struct {
	ID     int                `json:"id"`
	Vector [tableCols]float32 `json:"vector"`
}

type match struct {
	ID    int     `json:"id"`
	Index int     `json:"index"`
	Score float64 `json:"score"`
}

// answer is a heavy kernel's result. Its id is the index of its input.
type answer interface {
	fields() (id int, values [4]float64)
}

func (q quote) fields() (int, [4]float64) { return q.ID, [4]float64{q.Price, q.Delta, q.Gamma} }
func (t tone) fields() (int, [4]float64) {
	return t.ID, [4]float64{t.PeakHz, t.Peak, t.RMS, t.Kurtosis}
}
func (m match) fields() (int, [4]float64) { return m.ID, [4]float64{float64(m.Index), m.Score} }

var errNotSent = errors.New("it answers nothing that was sent")

// heavyWorkload is the work of a stock kernel that uses many threads for each message.
type heavyWorkload struct {
	kernel  string // its settings in a pipeline file
	records int    // in a message
	window  int    // the most messages in flight
	prepare func(records, window int) load
}

var (
	options  = heavyWorkload{fmt.Sprintf("use: option, params: {steps: %d}", treeSteps), 100, heavyWindow(), repeated(optionCases)}
	spectra  = heavyWorkload{"use: spectrum", 1, heavyWindow(), repeated(spectrumCases)}
	searches = heavyWorkload{fmt.Sprintf("use: nearest, tables: {vectors: %s}, queue: %d", tableFile, gpuWindow), 10, gpuWindow/10 + 1, repeated(nearestCases)}
)

func (h heavyWorkload) load() load { return h.prepare(h.records, h.window) }

func (h heavyWorkload) pipeline() string {
	return fmt.Sprintf(`
name: %s
topics:
  inputs: {subject: %s}
  results: {subject: %s, keep: [id], batch: %d}
kernels:
  job: {subscribes: [inputs], publishes: [results], %s}
`, pipelineName, heavyInputs, heavyResults, h.records, h.kernel)
}

// cases are inputs with their results, which were found by other means than either worker's.
type cases[In any, Out answer] struct {
	inputs    []In
	want      []Out
	tolerance float64
	table     []byte // what tableFile must hold, if the kernel has one
}

func optionCases() cases[contract, quote] {
	c := cases[contract, quote]{tolerance: 1e-8}
	random := rand.New(rand.NewPCG(1, 1))
	whole := plainTree{reach: treeSteps}
	for id := range 100 {
		o := contract{
			ID: id, Call: id%2 == 0, American: true, Spot: 70 + 60*random.Float64(), Strike: 100,
			Rate: 0.06 * random.Float64(), Yield: 0.04 * random.Float64(), Vol: 0.1 + 0.4*random.Float64(), Years: 0.1 + 2*random.Float64(),
		}
		c.inputs, c.want = append(c.inputs, o), append(c.want, whole.price(&o))
	}
	return c
}

// spectrumCases are sines that fill a whole number of cycles, so their results are known.
func spectrumCases() cases[recording, tone] {
	c := cases[recording, tone]{tolerance: 1e-4}
	for id := range 16 {
		r := recording{ID: id, Rate: 12_000}
		cycles, amplitude := float64(31+100*id), 1+float64(id)/8
		for i := range r.Samples {
			r.Samples[i] = math.Round(1e5*amplitude*math.Sin(2*math.Pi*cycles*float64(i)/blockSamples)) / 1e5
		}
		c.inputs = append(c.inputs, r)
		c.want = append(c.want, tone{id, cycles * r.Rate / blockSamples, amplitude, amplitude / math.Sqrt2, 1.5})
	}
	return c
}

// tableOfVectors is the same in every process.
func tableOfVectors() [][tableCols]float32 {
	random := rand.New(rand.NewPCG(2, 2))
	rows := make([][tableCols]float32, tableRows)
	for i := range rows {
		for j := range tableCols {
			rows[i][j] = float32(random.NormFloat64())
		}
	}
	return rows
}

// nearestCases are rows with a little noise, far nearer to those than to any other.
func nearestCases() cases[query, match] {
	rows, random := tableOfVectors(), rand.New(rand.NewPCG(3, 3))
	c := cases[query, match]{tolerance: 1e-5, table: npyOf(rows)}
	for id := range 100 {
		q, row := query{ID: id}, random.IntN(len(rows))
		var both, own, other float64
		for j, cell := range &rows[row] {
			q.Vector[j] = cell + float32(random.NormFloat64()/4)
			x, y := float64(q.Vector[j]), float64(cell)
			both, own, other = both+x*y, own+x*x, other+y*y
		}
		c.inputs, c.want = append(c.inputs, q), append(c.want, match{id, row, both / math.Sqrt(own*other)})
	}
	return c
}

func npyOf(rows [][tableCols]float32) []byte {
	header := fmt.Sprintf("{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d)}\n", len(rows), tableCols)
	data := append(binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header))), header...)
	data, _ = binary.Append(data, binary.LittleEndian, rows) // rows have a fixed size, so it cannot fail
	return data
}

// heavyWindow is enough messages in flight for every core, or for every block of a GPU if each takes a record.
func heavyWindow() int { return max(256, 4*runtime.GOMAXPROCS(0)) }

// repeated makes loads that send some cases over and over.
func repeated[In any, Out answer](find func() cases[In, Out]) func(records, window int) load {
	find = sync.OnceValue(find)
	return func(records, window int) load {
		c := find()
		var payloads [][]byte
		for inputs := range slices.Chunk(c.inputs, records) {
			payload, _ := json.Marshal(inputs) // finite numbers cannot fail
			payloads = append(payloads, payload)
		}
		answered := make([]int, len(c.want))
		return load{
			records: records, minWindow: runtime.GOMAXPROCS(0), maxWindow: window, subject: heavyResults, table: c.table,
			message: func(i int) (string, []byte) { return heavyInputs, payloads[i%len(payloads)] },
			check:   func(_, payload []byte, sent int) error { return c.check(payload, answered, sent*records) },
		}
	}
}

// check refuses a wrong result, and more results for an input than there were of it among the records sent.
func (c cases[In, Out]) check(payload []byte, answered []int, sent int) error {
	var results []Out
	if err := json.Unmarshal(payload, &results); err != nil {
		return err
	}
	for _, result := range results {
		id, got := result.fields()
		if id < 0 || id >= len(answered) || answered[id]*len(answered)+id >= sent {
			return errNotSent
		}
		answered[id]++
		_, want := c.want[id].fields()
		for i := range want {
			if math.Abs(got[i]-want[i]) > c.tolerance {
				return fmt.Errorf("got %+v, want %+v", result, c.want[id])
			}
		}
	}
	return nil
}
