package codec

import (
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

func TestRecordsInAnEnvelope(t *testing.T) {
	spec := InputSpec{Records: "data", Key: "topic", Time: "ts", Keep: []string{"id"}}
	for lines, want := range map[string][]string{
		`{"topic":"t","data":[{"value":1},{"value":2,"topic":"own","ts":1700000009,"id":8},{"value":3,"topic":null,"id":null}],"ts":1700000000,"id":7}`: {
			"t{1}@1700000000 7", "own{2}@1700000009 8", "t{3}@1700000000 7"},
		`{"Topic":"t","ts":1700000000,"value":9,"DATA":[{},{"value":"x"},{"value":1}]}`: {"t{9}@1700000000", "wrong_type value", "t{1}@1700000000"},
		`{"topic":"t","ts":1700000000,"data":{"value":1}}`:                              {"t{1}@1700000000"},
		`{"topic":"t","ts":1700000000,"data":[1.5,null,2],"id":[1]}`:                    {"t{1.5}@1700000000 [1]", "wrong_type", "t{2}@1700000000 [1]"},
		`{"ts":1700000000,"data":[1.5]}`:                                                {"missing_field topic"},
		`{"topic":[],"ts":1700000000,"data":[{"value":1},{"value":2,"topic":"a"},3]}`:   {"wrong_type topic", "a{2}@1700000000", "wrong_type topic"},
		`{"topic":null,"ts":1700000000,"data":[{"value":1}]}`:                           {"missing_field topic"},
		`{"topic":"t","data":[]}`:                                                       nil,
		`{"topic":"t"}`:                                                                 {"missing_field data"},
		`{"data":null}`:                                                                 {"missing_field data"},
		`{"data":"pong"}`:                                                               {"wrong_type data"},
		`{"data":[1],"data":[2]}`:                                                       {"repeated_field data"},
		`[{"topic":"a","ts":1700000001,"id":1,"data":[1,2]},{"data":[]},{},{"ts":1700000002,"data":[3]}]` + "\n" + `{"topic":"c","ts":1700000003,"data":{"value":4}}`: {
			"a{1}@1700000001 1", "a{2}@1700000001 1", "missing_field data", "missing_field topic", "c{4}@1700000003"},
	} {
		wantFramed[reading](t, spec, lines, want...)
	}
}

func TestPathsInAndAroundRecords(t *testing.T) {
	spec := InputSpec{Records: "body.items", Key: "body.device", Fields: map[string]string{"value": "m.v"}, Keep: []string{"m.unit"}}
	wantFramed[reading](t, spec, `{"m":{"unit":"C"},"body":{"items":[{"m":{"v":1}},{"m":{"v":2,"unit":"F"}}],"device":"d"}}`, `d{1} "C"`, `d{2} "F"`)
	wantFramed[reading](t, spec, `{"m":"not the records' m","body":{"items":[{"m":{"v":1}}],"device":"d"}}`, "d{1}")
	wantFramed[reading](t, InputSpec{Records: "value"}, `{"value":[{"value":1},{}]}`, "{1}", "missing_field value")

	trades := InputSpec{Records: "1", Key: "$.3", Fields: map[string]string{"value": "0"}}
	wantFramed[reading](t, trades, `[7,[["5541.2","0.15",1,"s"],["5542","0.1",2,"b"]],"trade","XBT"]`, "XBT{5541.2}", "XBT{5542}")
	wantFramed[reading](t, trades, `[7,["5541.2","0.15",1,"s"],"trade","XBT"]`, "XBT{5541.2}")
	wantFramed[reading](t, trades, `[7,[[],[1]],"trade","XBT"]`, "missing_field 0", "XBT{1}")

	type stamped struct {
		At    ring.Time `json:"at"`
		Value float64   `json:"value"`
	}
	wantFramed[stamped](t, InputSpec{Records: "data", Time: "at", Fields: map[string]string{"at": "$.ts"}},
		`{"ts":1700000000,"data":[1,{"value":2,"ts":1800000000}]}`, "{1700000000000000000 1}@1700000000", "{1700000000000000000 2}@1700000000")
}

func TestAnEnvelopesFieldComesWithItsCountAndPresence(t *testing.T) {
	type record struct {
		N       uint8   `ring:"len=Samples"`
		Samples [3]int8 `json:"samples,omitempty"`
		Gain    float64 `json:"gain" ring:"default=1.5"`
		Has     bool    `json:"-"`
	}
	spec := InputSpec{Records: "data"}
	wantFramed[record](t, spec, `{"samples":[1,2],"gain":null,"data":[{},{"samples":[7],"gain":2},{}]}`, "{2 [1 2 0] 1.5 false}", "{1 [7 0 0] 2 false}", "{2 [1 2 0] 1.5 false}")

	typ := typeOf[record]()
	typ.Fields[2].Present = &typ.Fields[3]
	spec.Views = []View{{Type: typ}}
	got := describeAll[record](must(NewInput(spec)).NewDecoder(), []byte(`{"gain":0,"data":[{},{"gain":null}]} {"data":[{}]}`), 0)
	if want := []string{"{0 [0 0 0] 0 true}", "{0 [0 0 0] 0 true}", "{0 [0 0 0] 1.5 false}"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	features := drain[rich](decoderFor(featureRecord(schema.Float32, "a", "b"), InputSpec{Records: "data"}), []byte(`{"a":1,"data":[{}]} {"data":[{}]}`))
	if features[0].err != nil || features[1].err == nil {
		t.Errorf("a model's features gave %v and %v; want the envelope's to count", features[0].err, features[1].err)
	}
}

func TestTheDeadLetterOfARecordHasItsEnvelope(t *testing.T) {
	d := decoderOf[reading](InputSpec{Records: "data"})
	var got []string
	for d.Reset([]byte("{\"a\":1,\"data\":[{}, {\"b\":2}],\"z\":3}\n{\"data\":[1 2]}\n{\"data\":{}}")); d.More(); {
		describeNext[reading](d)
		got = append(got, string(d.Envelope().Wrap(d.Record())))
	}
	if want := []string{`{"a":1,"data":[{}],"z":3}`, `{"a":1,"data":[{"b":2}],"z":3}`, `{"data":[1 2]}`, `{"data":{}}`}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	for payload, want := range map[string]bool{`{"data":[1]}`: true, `{"data":{"value":1}}`: false, `[{"data":{"value":1}}]`: true} {
		if describeAll[reading](d, []byte(payload), 0); d.Batched() != want {
			t.Errorf("%s is a batch: %t", payload, !want)
		}
	}
}

// If each record read its envelope's value again, this would be 200 GB of work.
func TestAnEnvelopeIsReadOnce(t *testing.T) {
	const records = 200_000
	payload := `{"value":{"x":1,"padding":[` + strings.Repeat("0,", 500_000) + `0]},"data":[` + strings.Repeat("{},", records-1) + `{}]}`
	for _, format := range Carriers() {
		spec := InputSpec{Format: format, Records: "data"}
		d, restored := decoderOf[one[point]](spec), decoderOf[one[point]](spec)
		var v one[point]
		good, slots := 0, [][]byte{bytesOf(&v)}
		for d.Reset(inFormat(format, payload)); d.More(); {
			err := d.Next(slots)
			if restored.ResetIn(d.Envelope(), d.Record()); err == nil && restored.Next(slots) == nil && v.Value.X == 1 {
				good++
			}
		}
		if good != records {
			t.Errorf("%s gave %d good records, want %d", format, good, records)
		}
	}
}

func TestRecordsIsRefusedWhereItCannotWork(t *testing.T) {
	for want, spec := range map[string]InputSpec{
		"not for raw":    {Format: Raw, Records: "data"},
		"empty name":     {Records: "data..items"},
		"write \"data\"": {Records: "$.data"},
		"write \"ts\"":   {Time: "$.ts"},
	} {
		spec.Views = []View{{Type: typeOf[reading]()}}
		if _, err := NewInput(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func framedSpecs(format Format) []InputSpec {
	return []InputSpec{
		{Format: format, Key: "0", Fields: map[string]string{"value": "2.1"}},
		{Format: format, Fields: map[string]string{"value": "1.0"}},
		{Format: format, Records: "data", Key: "id", Keep: []string{"m.0"}},
		{Format: format, Records: "1", Key: "$.0", Fields: map[string]string{"value": "1"}},
	}
}

// framedSeeds has a payload for each of framedSpecs.
var framedSeeds = []string{
	`[17,"te",[4,0.5]]` + "\n" + `[[18,2,[4,1.5]],{"0":1,"2":[0,1]}]`,
	`[[[1,2],[3,4]],[0,[5]]]`,
	`[{"id":"a","data":[{"value":1},2],"m":[{}]},{"data":[]}]` + "\n" + `{"data":{"value":3,"id":4}}`,
	`[17,[[1,2],[3,4]]]` + "\n" + `[18,[5,6]]`,
}

func TestNoAllocationForIndexesAndEnvelopes(t *testing.T) {
	for _, format := range Carriers() {
		for i, spec := range framedSpecs(format) {
			d, payload, slots, records := decoderOf[reading](spec), inFormat(format, framedSeeds[i]), [][]byte{make([]byte, 8)}, 0
			allocations := testing.AllocsPerRun(10, func() {
				for d.Reset(payload); d.More(); records++ {
					if err := d.Next(slots); err != nil {
						t.Fatal(err)
					}
				}
			})
			if allocations != 0 || records < 20 {
				t.Errorf("%s in %s: %v allocations for %d records", framedSeeds[i], format, allocations, records)
			}
		}
	}
}

// FuzzFraming checks that records come in order, the same when decoded ahead, and that a good one reads the same on its own.
func FuzzFraming(f *testing.F) {
	addAll(f, jsonSeeds...)
	for _, seed := range framedSeeds {
		addAll(f, seed, string(inFormat(MsgPack, seed)))
	}
	var decoders, others []*Decoder
	for _, spec := range append(framedSpecs(JSON), framedSpecs(MsgPack)...) {
		decoders, others = append(decoders, decoderOf[reading](spec)), append(others, decoderOf[reading](spec))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		for i, d := range decoders {
			var all []string
			last := 0
			for d.Reset(payload); d.More(); last = d.end {
				record := describeNext[reading](d)
				if all = append(all, record); len(all) > len(d.buf)+1 || d.start < last || d.end < d.start {
					t.Fatalf("decoder %d: record %d is [%d:%d], after %d", i, len(all), d.start, d.end, last)
				}
				letter := d.Envelope().Wrap(d.Record())
				if !strings.Contains(record, "{") || d.in.bare != nil && d.in.root.indexes != nil && !isOneOf(d.buf[d.start], "[{") {
					continue
				}
				if got := describeAll[reading](others[i], letter, 0); !slices.Equal(got, []string{record}) {
					t.Fatalf("decoder %d: %q gave %q on its own, as %q", i, record, got, letter)
				}
				if others[i].ResetIn(LoadEnvelope(d.Envelope().Save()), d.Record()); !others[i].More() || describeNext[reading](others[i]) != record {
					t.Fatalf("decoder %d: %q is something else after it was saved", i, record)
				}
			}
			if got := describeAll[reading](d, payload, 600); !slices.Equal(got, all) {
				t.Fatalf("decoder %d: decoding ahead gave %q, want %q", i, got, all)
			}
		}
	})
}
