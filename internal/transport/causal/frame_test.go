package causal

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

func readAll(f Frame) (records []Record) {
	for r := (Record{}); f.Next(&r); {
		records = append(records, r)
	}
	return records
}

func samples() []Record {
	return []Record{
		{Now: -1, Key: []byte("k"), Data: []byte("12345678")},
		{Link: 2, Hops: 300, Now: 1 << 60, Key: bytes.Repeat([]byte{0xff}, ring.MaxKey), Data: bytes.Repeat([]byte{7}, bigBytes), Baggage: []byte("trace")},
		{Data: make([]byte, 8), Baggage: bytes.Repeat([]byte{9}, 256)},
	}
}

// sampleFrame returns a frame that z would take next.
func sampleFrame(t testing.TB) (r *rig, z *Endpoint, payload []byte) {
	r, a, z := pair(Config{Clock: hlc.New(func() int64 { return 1 << 60 }, time.Hour)})
	flush(t, a, samples()...)
	payload, r.wire = r.wire[0].payload, nil
	return r, z, payload
}

func TestRecordsCrossWholeInFramesThatFit(t *testing.T) {
	r, a, z := pair(Config{})
	var want, got []Record
	for range 20 {
		want = append(want, samples()...)
	}
	largest := small()
	largest.Baggage = make([]byte, testPayload-a.headBytes-largest.encodedBytes()-3)
	want = append(want, largest)
	flush(t, a, want...)
	for _, p := range r.wire {
		if len(p.payload) > testPayload {
			t.Errorf("a frame has %d bytes", len(p.payload))
		}
	}
	r.deliver()
	for f, ok := z.Next(); ok; f, ok = z.Next() {
		got = append(got, readAll(f)...)
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
	largest.Baggage = append(largest.Baggage, 0)
	if err := a.Add(0, 0, 0, &largest); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v for a record that is one byte too large", err)
	}
}

func TestALibraryReadsAFrameAsMessagePack(t *testing.T) {
	var got struct {
		Version, Flags                                                 int
		Stage                                                          string
		Partition                                                      int
		Fingerprint, From, To, Stamp, Ceiling, Count, Bytes, Watermark uint64
		Records                                                        []Record
	}
	_, _, payload := sampleFrame(t)
	if err := msgpack.Unmarshal(payload, &got); err != nil {
		t.Fatal(err)
	}
	if got.Version != 2 || got.Stage != "a" || got.From != 1 || got.To != 1 || got.Stamp>>16 != 1<<44 || got.Count != 3 || int(got.Bytes) != len(payload)+frameOverhead {
		t.Errorf("got %+v", got)
	}
	if diff := cmp.Diff(samples(), got.Records, cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
}

func TestBadFramesAreNamed(t *testing.T) {
	const fingerprintAt, recordsAt = stageAt + 1 + 6, fixedHeadBytes + 1
	set := func(at int, b byte) func([]byte) []byte {
		return func(p []byte) []byte { p[at] = b; return p }
	}
	const from = `: refused a frame from stage "a", partition 0: `
	const other = "the sender runs another version of the pipeline: "
	for want, spoil := range map[string]func([]byte) []byte{
		"bad_frame: refused a frame: malformed frame: it does not start with a version":          func([]byte) []byte { return []byte(`{"a":1}`) },
		"unknown_version: refused a frame: unknown frame version 1; this worker reads version 2": func([]byte) []byte { return []byte{0x92, 1, 0} },
		"bad_frame: refused a frame: malformed frame: its head has an element of the wrong type": set(2, 0x80),
		"bad_frame" + from + "malformed frame: its head has a number out of range":               set(fingerprintAt+3*9, 0xff),
		"bad_frame" + from + "malformed frame: it is a grant, but has records":                   set(2, flagGrant),
		"bad_frame" + from + "malformed frame: record 1 of 3 is cut short":                       set(recordsAt+keyAt-1, ring.MaxText+1),
		"bad_frame" + from + "malformed frame: bytes follow its last record":                     func(p []byte) []byte { return append(p, 0) },
		"mismatch" + from + other + "its fingerprint is 0100000000000000, not 0000000000000000":  set(fingerprintAt, 1),
		"mismatch" + from + other + "this partition has no such channel":                         set(2, flagFeedback),
		"mismatch" + from + other + "this partition takes no record of 8 bytes on link 1":        set(recordsAt+3, 1),
		"mismatch" + from + other + "this partition takes no record of 8 bytes on link 2":        set(recordsAt+3, 2),
		"mismatch" + from + other + "this partition takes no record of 8 bytes on link 3":        set(recordsAt+3, 3),
	} {
		r, z, payload := sampleFrame(t)
		z.Receive(spoil(payload))
		r.wantEvents(t, want)
		if _, ok := z.Next(); ok {
			t.Errorf("released a frame despite %s", want)
		}
	}

	r, z, payload := sampleFrame(t)
	for size := range payload {
		z.Receive(payload[:size:size])
		r.wantEvents(t, "bad_frame")
	}
}

func TestFramesWithoutCreditAreDroppedAndCounted(t *testing.T) {
	r, a, z := pair(Config{WindowBytes: 1})
	a.outs[0].limit = 1 << 40
	flush(t, a, small())
	flush(t, a, small(), small())
	r.deliver()
	if unread, _ := z.Queued(); unread != 1 {
		t.Errorf("%d frames are queued", unread)
	}
	r.wantEvents(t, "overrun: dropped 2 records that stage a, partition 0 sent without credit")
}

func FuzzReceive(f *testing.F) {
	r, z, payload := sampleFrame(f)
	z.Stop()
	f.Add(payload, r.wire[0].payload)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		r, z, _ := sampleFrame(t)
		for _, e := range r.ends {
			e.Receive(first)
			e.Receive(second)
			e.Tick()
		}
		r.deliver()
		for f, ok := z.Next(); ok; f, ok = z.Next() {
			records := readAll(f)
			if len(records) != f.Records {
				t.Errorf("read %d records of %d", len(records), f.Records)
			}
			for _, record := range records {
				if link, ok := testLinks[record.Link]; !ok || len(record.Data) != link.RecordBytes {
					t.Errorf("released %+v", record)
				}
			}
		}
	})
}

// crossing returns a function that takes some records from one endpoint through another. Its one buffer stands for the bus's.
func crossing(t testing.TB, records int) func() {
	_, a, z := pair(Config{MaxPayload: 1 << 20})
	var frame, grant []byte
	a.config.Send = func(_ Address, p []byte) { frame = append(frame[:0], p...) }
	z.config.Send = func(_ Address, p []byte) { grant = append(grant[:0], p...) }
	in, out := Record{Key: []byte("sensor-17"), Data: make([]byte, 8)}, Record{}
	return func() {
		for i := range records {
			if in.Now = ring.Time(i); a.Add(0, 0, 0, &in) != nil {
				t.Fatal("a record was refused")
			}
		}
		a.Flush()
		z.Receive(frame)
		got := 0
		for f, _ := z.Next(); f.Next(&out) && out.Now == ring.Time(got); {
			got++
		}
		if got != records {
			t.Fatalf("got %d records of %d", got, records)
		}
		if len(grant) > 0 {
			a.Receive(grant)
			grant = grant[:0]
		}
	}
}

func TestCrossingDoesNotAllocate(t *testing.T) {
	if allocs := testing.AllocsPerRun(200, crossing(t, 1000)); allocs > 0 {
		t.Errorf("%v allocations for each frame", allocs)
	}
}

func BenchmarkCrossing(b *testing.B) {
	for _, records := range []int{1, 1000} {
		b.Run(fmt.Sprint("records=", records), func(b *testing.B) {
			cross := crossing(b, records)
			for b.Loop() {
				cross()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*records), "ns/record")
		})
	}
}

func TestCuttingAFrameKeepsEachRecordOnce(t *testing.T) {
	var w StoredWriter
	const records, wiring = 7, "0123456789abcdef"
	for i := range records {
		w.Add(&Record{Key: make([]byte, i), Data: []byte{byte(i)}})
	}
	f, err := NewStoredReader(wiring, map[uint16]Link{0: {RecordBytes: 1}}).Read(w.Seal(wiring, 1))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for f.More() {
		front, data := f.Cut(3), []byte(nil)
		for r := new(Record); front.Next(r); {
			data = append(data, r.Data...)
		}
		got = append(got, fmt.Sprintf("%d %d", front.Records, data))
	}
	if want := []string{"3 [0 1 2]", "3 [3 4 5]", "1 [6]"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
