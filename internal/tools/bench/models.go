package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

const (
	modelInputs  = "model.in"
	modelResults = "model.out"

	modelTolerance = 1e-4

	// gpuWindow is how many records must be in flight to keep every block of a GPU busy.
	gpuWindow = 16_384
)

// model is a model file or a search, with the inputs that it gets and the answers that it must give.
type model struct {
	name    string // of its files, and of its function in peer.py
	kernel  string // its settings in a pipeline file
	field   string // of a record, which holds the input
	library string // the Python module that is its peer

	// A model with state has so many keys at a time, which take turns. They are replaced by
	// new ones each time that the answers repeat, since those start from a state of zeros.
	keys int

	// create writes the model's files into the testbed's folder.
	create func(context.Context, *testbed, *model) (modelCases, error)

	cases modelCases // empty until prepare has succeeded
}

// modelCases says that record n has inputs[n % len(inputs)], and must give answers[n % len(answers)].
// An answer is one number, or a search's indexes followed by its scores.
type modelCases struct{ inputs, answers [][]float32 }

func (m *model) prepare(ctx context.Context, bed *testbed) (err error) {
	if m.cases.answers == nil {
		m.cases, err = m.create(ctx, bed, m)
	}
	return err
}

// delivery is how records reach a model.
type delivery struct {
	records              int // in a message
	minWindow, maxWindow int // as in a load
	options              string
}

var (
	oneAtATime = delivery{records: 1, minWindow: 16, maxWindow: 4096}
	inBatches  = delivery{records: 100, minWindow: 16, maxWindow: 64}
	forAGPU    = delivery{records: 256, minWindow: gpuWindow / 256, maxWindow: 2 * gpuWindow / 256, options: fmt.Sprint(", queue: ", 2*gpuWindow)}
)

func (m *model) pipeline(d delivery) string {
	var key, batch string
	if m.keys > 0 {
		key = ", key: key"
	}
	if d.records > 1 {
		batch = fmt.Sprint(", batch: ", d.records)
	}
	return fmt.Sprintf(`
name: %s
topics:
  inputs: {subject: %s, codec: msgpack%s}
  results: {subject: %s, codec: msgpack%s}
kernels:
  model: {subscribes: [inputs], publishes: [results], %s%s}
`, pipelineName, modelInputs, key, modelResults, batch, m.kernel, d.options)
}

func (m *model) ringbusTrial(d delivery) *trial {
	t := throughputTrial(func() load { return m.load(d) }, ringbusSpec(m.pipeline(d)))
	t.prepare = m.prepare
	return t
}

func (m *model) load(d delivery) load {
	checker := modelChecker{answers: m.cases.answers, passed: make([][]byte, len(m.cases.answers))}
	return load{
		records: d.records, minWindow: d.minWindow, maxWindow: d.maxWindow, subject: modelResults,
		message: m.messages(d.records), count: countMessagePack,
		check: func(_, payload []byte, _ int) error { return checker.check(payload) },
	}
}

// messages encodes each input once, so that making a message takes little of the cores that the worker needs.
func (m *model) messages(records int) func(int) (string, []byte) {
	var encoded [][]byte
	for _, input := range m.cases.inputs {
		array, _ := msgpack.Marshal(input) // numbers cannot fail
		encoded = append(encoded, append(appendShortString(nil, m.field), array...))
	}
	var payload []byte
	return func(i int) (string, []byte) {
		if payload = payload[:0]; records > 1 {
			payload = binary.BigEndian.AppendUint16(append(payload, msgpcode.Array16), uint16(records))
		}
		for n := i * records; n < (i+1)*records; n++ {
			if m.keys == 0 {
				payload = append(payload, msgpcode.FixedMapLow|1)
			} else {
				key := n/len(m.cases.answers)*m.keys + n%m.keys
				payload = appendShortString(appendShortString(append(payload, msgpcode.FixedMapLow|2), "key"), strconv.Itoa(key))
			}
			payload = append(payload, encoded[n%len(encoded)]...)
		}
		return modelInputs, payload
	}
}

// appendShortString appends a MessagePack string of up to 31 bytes.
func appendShortString(payload []byte, text string) []byte {
	return append(append(payload, msgpcode.FixedStrLow|byte(len(text))), text...)
}

// splitMessagePack returns how many records a payload has, and the payload without an array's header.
func splitMessagePack(payload []byte) (count int, records []byte) {
	reader := bytes.NewReader(payload)
	decoder := msgpack.GetDecoder()
	defer msgpack.PutDecoder(decoder)
	decoder.Reset(reader)
	if count, err := decoder.DecodeArrayLen(); err == nil && count >= 0 {
		return count, payload[len(payload)-reader.Len():]
	}
	return 1, payload
}

func countMessagePack(payload []byte) int {
	count, _ := splitMessagePack(payload)
	return count
}

// modelResult is a result of any of the models.
type modelResult struct {
	Prediction *float64  `msgpack:"prediction,alias:output"`
	Indexes    []int     `msgpack:"indexes"`
	Scores     []float64 `msgpack:"scores"`
}

func (r modelResult) values() (values []float64) {
	if r.Prediction != nil {
		values = append(values, *r.Prediction)
	}
	for _, index := range r.Indexes {
		values = append(values, float64(index))
	}
	return append(values, r.Scores...)
}

// modelChecker follows a worker's results, which come in the order of their records.
type modelChecker struct {
	answers [][]float32
	checked int

	// passed holds, for each answer, the last encoded result that matched it.
	// A GPU gives millions of results in a turn, and comparing their bytes is far quicker than decoding them.
	passed [][]byte
}

func (c *modelChecker) check(payload []byte) error {
	count, rest := splitMessagePack(payload)
	for range count {
		i := c.checked % len(c.answers)
		if c.passed[i] == nil || !bytes.HasPrefix(rest, c.passed[i]) {
			var result modelResult
			reader := bytes.NewReader(rest)
			if err := msgpack.NewDecoder(reader).Decode(&result); err != nil {
				return fmt.Errorf("record %d: %w", c.checked, err)
			}
			near := func(got float64, want float32) bool { return math.Abs(got-float64(want)) <= modelTolerance }
			if !slices.EqualFunc(result.values(), c.answers[i], near) {
				return fmt.Errorf("record %d gave %v, want %v", c.checked, result.values(), c.answers[i])
			}
			c.passed[i] = bytes.Clone(rest[:len(rest)-reader.Len()])
		}
		rest = rest[len(c.passed[i]):]
		c.checked++
	}
	if len(rest) > 0 {
		return errNotSent
	}
	return nil
}
