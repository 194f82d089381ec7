package codec

import (
	"math"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// wireOf returns a message that is given in protobuf's text format, as the library writes it.
func wireOf(message, text string) string {
	m := dynamicpb.NewMessage(protoDesc(message))
	must(0, prototext.UnmarshalOptions{AllowPartial: true}.Unmarshal([]byte(text), m))
	return string(must(proto.MarshalOptions{Deterministic: true, AllowPartial: true}.Marshal(m)))
}

func wantWire(t *testing.T, message string, got []byte, text string) {
	t.Helper()
	if m, err := libraryDecode(message, got); err != nil || !proto.Equal(m, must(libraryDecode(message, []byte(wireOf(message, text))))) {
		t.Errorf("wrote %v, %v; want %s", m, err, text)
	}
}

// readingAs reads the field "value" from a path of a Reading.
func readingAs(path string) InputSpec {
	return InputSpec{Format: Protobuf, Proto: protoType("Reading"), Fields: map[string]string{"value": path}}
}

func writingAs(path string) OutputSpec {
	return OutputSpec{Format: Protobuf, Proto: protoType("Reading"), Fields: map[string]string{"value": path}}
}

func readingOf(text string) string { return wireOf("Reading", text) }

func TestProtobufValuesConvertAsInJSON(t *testing.T) {
	wantValue(t, readingAs("value"), readingOf("value: 12"), one[uint8]{12})
	wantValue(t, readingAs("value"), readingOf("value: 0.1"), one[float32]{0.1})
	wantValue(t, readingAs("count"), readingOf("count: 9007199254740993"), one[int64]{9007199254740993})
	wantValue(t, readingAs("count"), readingOf("count: -3"), reading{-3})
	wantValue(t, readingAs("count"), readingOf("count: 1"), one[bool]{true})
	wantValue(t, readingAs("price"), readingOf(`price: "4.25"`), reading{4.25})
	wantValue(t, readingAs("mode"), readingOf("mode: BROKEN"), one[int8]{-3})
	wantValue(t, readingAs("mode"), readingOf("mode: BROKEN"), one[ring.Text]{ring.TextOf("BROKEN")})
	wantValue(t, readingAs("mode"), readingOf("mode: 9"), one[ring.Text]{ring.TextOf("9")})
	wantError[one[int32]](t, readingAs("value"), readingOf("value: 1.5"), `wrong_type: field "value" is "1.5e+00"`)
	wantError[one[uint8]](t, readingAs("count"), readingOf("count: 256"), `out_of_range: field "count": "256" does not fit in uint8`)
	wantError[one[float32]](t, readingAs("value"), readingOf("value: 1e39"), "out_of_range")
	wantError[one[[2]float64]](t, readingAs("samples"), readingOf("samples: [1, 2, 3]"), `wrong_length: field "samples" has more than`)
	wantError[one[[2]float64]](t, readingAs("samples"), readingOf("samples: 1"), `wrong_length: field "samples" has 1 elements`)

	// Only the value that wins is converted.
	wantValue(t, readingAs("count"), readingOf("count: 256")+readingOf("count: 7"), one[uint8]{7})
}

func TestProtobufPresence(t *testing.T) {
	type amount struct {
		Value float64 `json:"value" ring:"default=1.5"`
		Has   bool    `ring:"present=Value"`
	}
	wantValue(t, readingAs("value"), "", amount{0, true})
	wantValue(t, readingAs("amount"), "", amount{1.5, false})
	wantValue(t, readingAs("amount"), readingOf("amount: 0"), amount{0, true})
	wantValue(t, readingAs("point.x"), "", amount{1.5, false})
	wantValue(t, readingAs("point.x"), readingOf("point: {}"), amount{0, true})
	wantValue(t, readingAs("price"), "", amount{1.5, false})
	wantValue(t, readingAs("mode"), "", one[ring.Text]{ring.TextOf("OFF")})
	wantError[reading](t, readingAs("amount"), "", `missing_field: field "amount" is not set`)
	wantError[reading](t, readingAs("point.x"), "", `missing_field: field "point.x"`)

	wantValue(t, InputSpec{Format: Protobuf, Proto: NewProtoMessage(testProtos().Message("google.protobuf.Empty"))}, "", amount{1.5, false})

	type strict struct {
		Side ring.Text `json:"side"`
		Unit ring.Text `json:"unit"`
	}
	wantValue(t, InputSpec{Format: Protobuf, Proto: protoType("Strict")}, "", strict{ring.TextOf("SELL"), ring.TextOf("kW")})

	e := encoderOf[amount](writingAs("amount"))
	wantWire(t, "Reading", encode(t, e, &amount{0, true}, nil), "amount: 0")
	wantWire(t, "Reading", encode(t, e, &amount{3, false}, nil), "")
}

func TestAZeroOnTheWireIsAZeroLeftOut(t *testing.T) {
	type text struct {
		Value float64 `json:"value" ring:"default=1.5"`
	}
	type when struct {
		Value ring.Time `json:"value,omitempty"`
	}
	wantValue(t, readingAs("price"), unhex("2a 00"), text{1.5})
	wantValue(t, readingAs("count"), unhex("18 00"), when{})
}

func TestSnakeCaseFindsACamelCaseField(t *testing.T) {
	wantValue(t, readingAs("peak_hz"), readingOf("peakHz: 50"), reading{50})
}

func TestProtobufsOwnJSONReadsAsTheWireDoes(t *testing.T) {
	type row struct {
		Value   float64    `json:"value" ring:"default=1.5"`
		Has     bool       `ring:"present=Value"`
		Device  ring.Text  `json:"device_id"`
		Count   ring.Time  `json:"count,omitempty"`
		Mode    int8       `json:"mode"`
		Price   float64    `json:"price" ring:"default=2"`
		Amount  float64    `json:"amount" ring:"default=3"`
		X       int32      `json:"x" ring:"default=4"`
		First   int8       `json:"first" ring:"default=5"`
		Q       int32      `json:"q"`
		Samples [2]float64 `json:"samples"`
		N       uint8      `ring:"len=Samples"`
		Site    ring.Text  `json:"site"`
	}
	for _, text := range []string{
		"readings: {}", "readings: {point: {} amount: 0 modes: {key: 1 value: BROKEN}}",
		`site: "s" amount: 9 readings: {value: 1 device_id: "d" count: 1714557600 mode: ON price: "7" point: {x: 8} samples: 6 q: 2}`,
	} {
		spec := InputSpec{
			Format: Protobuf, Proto: protoType("Readings"), Records: "readings", Key: "mode", Fields: map[string]string{"x": "point.x", "first": "modes.1"},
		}
		payload := []byte(wireOf("Readings", text))
		want := only[row](t, spec, payload)
		spec.Format = JSON
		for _, options := range []protojson.MarshalOptions{{}, {UseProtoNames: true}} {
			dump := must(options.Marshal(must(libraryDecode("Readings", payload))))
			if got := only[row](t, spec, dump); want.err != nil || got.err != nil || got.value != want.value || got.key != want.key {
				t.Errorf("%s gave\n%+v, want\n%+v", dump, got, want)
			}
		}
	}
}

func TestProtobufPathsKeysAndTimes(t *testing.T) {
	payload := readingOf(`device_id: "pump-7" count: 1714557600250 price: "2024-05-01 12:00" samples: [4, 5] at: {seconds: 1714557600 nanos: 5}
		metrics: {key: "temp" value: 21.5} metrics: {key: "rh" value: 40} modes: {key: -2 value: ON} next: {next: {value: 8}}`)
	for path, want := range map[string]float64{"samples.1": 5, "metrics.temp": 21.5, "modes.-2": 1, "next.next.value": 8, "at.nanos": 5, "COUNT": 1714557600250} {
		wantValue(t, readingAs(path), payload, reading{want})
	}
	wantError[reading](t, readingAs("samples.2"), payload, "missing_field")
	wantError[reading](t, readingAs("metrics.wind"), payload, "missing_field")

	for key, want := range map[string]string{"deviceId": "pump-7", "device_id": "pump-7", "count": "1714557600250", "mode": "OFF"} {
		spec := readingAs("value")
		if spec.Key = key; only[reading](t, spec, []byte(payload)).key != want {
			t.Errorf("the key %s is not %q", key, want)
		}
	}
	noon := time.Unix(1714557600, 0)
	for field, want := range map[string]time.Time{"at": noon.Add(5), "count": noon.Add(250 * time.Millisecond), "price": noon} {
		spec := readingAs("value")
		spec.Time = field
		must(0, spec.Times.Set("zone", "Europe/Berlin"))
		d := decoderOf[reading](spec)
		if got := drain[reading](d, []byte(payload))[0]; got.err != nil || int64(d.Time()) != want.UnixNano() {
			t.Errorf("the time in %s is %d, %v; want %v", field, d.Time(), got.err, want)
		}
		if got := drain[reading](d, nil)[0]; got.err == nil || got.err.Code != MissingField {
			t.Errorf("with no %s: %v", field, got.err)
		}
	}

	for path, want := range map[string]string{"count": "count: 1714557600", "value": "value: 1714557600.5", "price": `price: "2024-05-01T10:00:00.5Z"`} {
		spec := writingAs(path)
		must(0, spec.Times.Set("unit", "s"))
		wantWire(t, "Reading", encode(t, encoderOf[one[ring.Time]](spec), &one[ring.Time]{ring.Time(noon.UnixNano() + 5e8)}, nil), want)
	}
	wantWire(t, "Reading", encode(t, encoderOf[one[ring.Time]](writingAs("at")), &one[ring.Time]{-1}, nil), "at: {seconds: -1 nanos: 999999999}")
}

func TestBrokenProtobuf(t *testing.T) {
	for payload, want := range map[string]string{
		`{"value": 1}`:                       "malformed: found",
		readingOf("value: 1")[:5]:            "malformed: found",
		unhex("00"):                          "malformed: found",
		unhex("08 01"):                       `wrong_type: field "value" has wire type 0, but test.Reading.value is double`,
		unhex("12 01 ff"):                    `malformed: field "device_id" is "\xff", which is not UTF-8`,
		unhex("3a 01 08") + unhex("3a 0101"): `malformed: field "point"`,
	} {
		spec := readingAs("value")
		spec.Key = "device_id"
		wantError[reading](t, spec, payload, want)
	}
	wantError[one[[1]float64]](t, readingAs("samples"), unhex("42 03 000000"), `malformed: field "samples" ends in the middle`)
	wantError[one[ring.Time]](t, readingAs("at"), readingOf("at: {nanos: -1}"), `out_of_range: field "at" has 0 seconds and -1 nanos`)
	spec := readingAs("value")
	spec.Keep = []string{"next"}
	wantError[reading](t, spec, readingOf(strings.Repeat("next: {", 200)+strings.Repeat("}", 200)), "over_limit")
}

func refusalOf[T any](spec OutputSpec, record T) string {
	_, err := encoderOf[T](spec).Append(nil, bytesOf(&record), nil)
	if err == nil {
		return ""
	}
	return err.Error()
}

func TestProtobufWritesOnlyWhatFits(t *testing.T) {
	wantWire(t, "Reading", encode(t, encoderOf[reading](writingAs("count")), &reading{-4}, nil), "count: -4")
	wantWire(t, "Reading", encode(t, encoderOf[one[int8]](writingAs("metrics.n")), &one[int8]{3}, nil), `metrics: {key: "n" value: 3}`)
	wantWire(t, "Reading", encode(t, encoderOf[one[ring.Text]](writingAs("mode")), &one[ring.Text]{ring.TextOf("ON")}, nil), "mode: ON")
	wantWire(t, "Reading", encode(t, encoderOf[one[ring.Text]](writingAs("price")), &one[ring.Text]{ring.TextOf("a\xff")}, nil), `price: "a\ufffd"`)

	type order struct {
		ID    int32 `json:"id,omitempty"`
		HasID bool  `ring:"present=ID"`
		Side  int32 `json:"side"`
	}
	strict := OutputSpec{Format: Protobuf, Proto: protoType("Strict")}
	for got, want := range map[string]string{
		refusalOf(writingAs("count"), reading{1.5}):                                                          `wrong_type: field "count"`,
		refusalOf(writingAs("count"), reading{math.NaN()}):                                                   `wrong_type: field "count" is NaN`,
		refusalOf(writingAs("q"), one[int64]{1 << 31}):                                                       `out_of_range: field "q"`,
		refusalOf(writingAs("mode"), one[ring.Text]{ring.TextOf("on")}):                                      `wrong_type: field "mode" is "on", which is not a value of test.Mode`,
		refusalOf(strict, order{1, true, 0}):                                                                 `out_of_range: field "side" is 0, which is not a value of test.Strict.Side`,
		refusalOf(strict, order{1, false, 1}):                                                                `missing_field: field "id" is absent`,
		refusalOf(OutputSpec{Format: Protobuf, Proto: protoType("All")}, all{IsNumber: true, IsPlace: true}): `repeated_field: field "place" and "number" are both present`,
	} {
		if !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %s", got, want)
		}
	}
}

func TestKeptFieldsEnterAndLeaveProtobuf(t *testing.T) {
	const (
		text = `device_id: "p" mode: ON point: {x: -1} samples: [1, 2.5] metrics: {key: "t" value: 3} at: {seconds: 1714557600} data: "\x01\xff"`
		json = `{"device_id":"p","count":0,"mode":"ON","point":{"x":-1,"y":0},"samples":[1,2.5],"metrics":{"t":3},"at":"2024-05-01T10:00:00Z","data":"Af8="}`
	)
	keep, m := strings.Fields("device_id count mode amount point samples metrics at data"), protoType("Reading")
	for from, payload := range map[Format]string{Protobuf: readingOf(text), JSON: json} {
		var kept Kept
		d := decoderOf[struct{}](InputSpec{Format: from, Proto: m, Keep: keep})
		if got := drain[struct{}](d, []byte(payload))[0]; got.err != nil {
			t.Fatal(got.err)
		}
		d.Keep(&kept)
		if got := encode(t, encoderOf[struct{}](OutputSpec{Keep: keep}), &struct{}{}, &kept); string(got) != json {
			t.Errorf("from %s: %s", from, got)
		}
		wantWire(t, "Reading", encode(t, encoderOf[struct{}](OutputSpec{Format: Protobuf, Proto: m, Keep: keep}), &struct{}{}, &kept), text)
	}
}

func TestAKeptFieldMayChangeItsType(t *testing.T) {
	var kept Kept
	m := protoType("Reading")
	d := decoderOf[struct{}](InputSpec{Format: Protobuf, Proto: m, Keep: []string{"at", "count", "device_id"}})
	drain[struct{}](d, []byte(readingOf(`at: {seconds: 1714557600} count: -7 device_id: "abcd"`)))
	d.Keep(&kept)
	move := func(from, to, unit string) *Encoder {
		spec := OutputSpec{Format: Protobuf, Proto: m, Keep: []string{from}, Fields: map[string]string{from: to}}
		if unit != "" {
			must(0, spec.Times.Set("unit", unit))
		}
		return encoderOf[struct{}](spec)
	}
	for want, e := range map[string]*Encoder{
		"count: 1714557600000":          move("at", "count", "ms"),
		`price: "2024-05-01T10:00:00Z"`: move("at", "price", ""),
		`price: "-7"`:                   move("count", "price", ""),
		`data: "abcd"`:                  move("device_id", "data", ""), // only JSON has base64
	} {
		wantWire(t, "Reading", encode(t, e, &struct{}{}, &kept), want)
	}
	if _, err := move("at", "count", "").Append(nil, nil, &kept); err == nil || !strings.Contains(err.Error(), "has no unit") {
		t.Errorf("with no unit: %v", err)
	}
}

func TestALargeAndDeepKeptFieldIsRefused(t *testing.T) {
	payload := protowire.AppendBytes([]byte{0x6a}, make([]byte, 2<<20))
	for range 40 {
		payload = append(protowire.AppendBytes([]byte{0x72}, payload), unhex("72 02 5801")...) // next comes twice, so each level is merged
	}
	spec := readingAs("value")
	spec.Keep = []string{"next"}
	if got := only[reading](t, spec, payload); got.err == nil || got.err.Code != OverLimit {
		t.Errorf("got %v", got.err)
	}
}

func TestAMergedKeptFieldOutlastsTheNextMessage(t *testing.T) {
	var kept Kept
	keep := []string{"point"}
	d := decoderOf[struct{}](InputSpec{Format: Protobuf, Proto: protoType("Reading"), Keep: keep})
	drain[struct{}](d, []byte(readingOf("point: {x: 1}")+readingOf("point: {y: 2}")))
	d.Keep(&kept)
	drain[struct{}](d, []byte(readingOf("point: {x: 3}")+readingOf("point: {y: 4}")))
	if got := encode(t, encoderOf[struct{}](OutputSpec{Keep: keep}), &struct{}{}, &kept); string(got) != `{"point":{"x":1,"y":2}}` {
		t.Errorf("got %s", got)
	}
}

func TestProtobufDoesNotAllocate(t *testing.T) {
	m, keep := protoType("All"), []string{"by_name", "legacy.level"}
	payload := []byte(wireOf("All", `f64: 1 name: "n" data: "d" point: {x: 1} floats: [1, 2] loose: [3, 4] names: "a" points: [{x: 1}, {y: 2}] place: {}
		at: {seconds: 1714557600} every: {nanos: 1} boxed: {value: 1} by_name: {key: "a" value: {x: 1}} legacy: {level: 1} edition: {inner: {values: 1}}`))
	d, record := decoderOf[all](InputSpec{Format: Protobuf, Proto: m, Key: "name", Keep: keep}), new(all)
	whole, keeping := encoderOf[all](OutputSpec{Format: Protobuf, Proto: m}), encoderOf[struct{}](OutputSpec{Format: Protobuf, Proto: m, Keep: keep})
	slots, kept, out := [][]byte{bytesOf(record)}, new(Kept), []byte(nil)
	if allocs := testing.AllocsPerRun(10, func() {
		d.Reset(payload)
		err := d.Next(slots)
		d.Keep(kept)
		for _, e := range [...]*Encoder{whole, keeping} {
			if err == nil {
				out, err = e.Append(out[:0], slots[0], kept)
			}
		}
		if err != nil {
			t.Fatal(err)
		}
	}); allocs > 0 {
		t.Errorf("%v allocations", allocs)
	}
}

// BenchmarkProtobuf reads and writes the same records in JSON and in protobuf.
func BenchmarkProtobuf(b *testing.B) {
	type trade struct {
		ID    ring.Text `json:"device_id"`
		Value float64   `json:"value"`
		Count int64     `json:"count"`
		At    ring.Time `json:"at"`
	}
	benchBothCodecs(b, "one", reading{21.125})
	benchBothCodecs(b, "four", trade{ring.TextOf("pump-7"), 21.125, 1234, 1714557600250e6})
	benchBothCodecs(b, "small", struct {
		Count int64 `json:"count"`
		Q     int8  `json:"q"`
	}{7, 1})
	benchBothCodecs(b, "array", struct {
		Samples [8]float64 `json:"samples"`
	}{[8]float64{1.5, 2.25, 3, 4.125, 5, 6, 7.75, 8}})
}

func benchBothCodecs[T any](b *testing.B, name string, record T) {
	for _, format := range []Format{JSON, Protobuf} {
		m := protoType("Reading")
		d, e := decoderOf[T](InputSpec{Format: format, Proto: m}), encoderOf[T](OutputSpec{Format: format, Proto: m})
		payload, slots := encode(b, e, &record, nil), [][]byte{bytesOf(&record)}
		b.Run(name+"/decode/"+format.String(), func(b *testing.B) {
			for b.Loop() {
				if d.Reset(payload); d.Next(slots) != nil {
					b.Fatal("refused")
				}
			}
		})
		b.Run(name+"/encode/"+format.String(), func(b *testing.B) {
			for b.Loop() {
				payload, _ = e.Append(payload[:0], slots[0], nil)
			}
		})
	}
}

func TestProtobufRecordsInAnEnvelope(t *testing.T) {
	type row struct {
		Value  uint8     `json:"value"`
		Amount float64   `json:"amount"`
		Site   ring.Text `json:"site"`
	}
	envelope := func(text string) string { return wireOf("Readings", text) }
	const records = "readings: {value: 1} readings: {value: 300} readings: {amount: 0}"
	for name, c := range map[string]struct{ path, payload string }{
		"in one run": {"readings", envelope(`site: "a" amount: 7 ` + records)},
		"apart":      {"readings", envelope("readings: {value: 1} amount: 7") + envelope(`site: "a" readings: {value: 300} readings: {amount: 0}`)},
		"nested":     {"inner.readings", envelope(`site: "a" amount: 7 inner: {site: "b" ` + records + "}")},
	} {
		spec := InputSpec{Format: Protobuf, Proto: protoType("Readings"), Records: c.path, Key: "$.site", Keep: []string{"amount"}}
		d, got := decoderOf[row](spec), new(row)
		d.Reset([]byte(c.payload))
		for i, want := range []*row{{1, 7, ring.TextOf("a")}, nil, {0, 0, ring.TextOf("a")}} {
			err := d.Next([][]byte{bytesOf(got)})
			if (err != nil) != (want == nil) || d.More() != (i < 2) || want != nil && (*got != *want || string(d.Key()) != "a") {
				t.Fatalf("%s: record %d is %+v, %v", name, i, *got, err)
			}
			// A dead letter or a held record is its envelope with only that record.
			alone := only[row](t, spec, LoadEnvelope(d.Envelope().Save()).Wrap(d.Record()))
			if (alone.err != nil) != (want == nil) || want != nil && alone.value != *want {
				t.Errorf("%s: on its own, record %d is %+v", name, i, alone)
			}
		}
	}

	spec := InputSpec{Format: Protobuf, Proto: protoType("Readings"), Records: "readings"}
	if got := drain[row](decoderOf[row](spec), []byte(envelope(`site: "a"`))); len(got) > 0 {
		t.Errorf("an empty envelope gave %+v", got)
	}
	wantError[row](t, spec, envelope(records)[:3], "malformed")
	spec.Records = "inner.readings"
	wantError[row](t, spec, envelope(records), `missing_field: field "inner" is not set`)

	e, batch := encoderOf[reading](OutputSpec{Format: Protobuf, Proto: spec.Proto, Records: spec.Records}), NewBatch(Protobuf)
	batch.Add(encode(t, e, &reading{1}, nil))
	batch.Add(encode(t, e, &reading{0}, nil))
	wantWire(t, "Readings", batch.Bytes(), "inner: {readings: [{value: 1}, {}]}")
}
