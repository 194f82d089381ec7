package snapshot

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// goldenSorter was written by the first release that had version 2. It is never written again.
const goldenSorter = "testdata/version2.snapshot"

// everyHeld is what goldenSorter holds.
func everyHeld(t testing.TB) *Snapshot {
	s, header := everyKind(t), nats.Header{"B": {"1", ""}, "A": {"\xff"}}
	s.Sorter = Sorter{Watermarks: []byte(`{"input trades":5}`), Held: []Held{
		{Time: -1, Arrival: 3, At: 2, Bytes: 90, Data: []byte(`[{"k":"a"},{"k":"b"}]`), Topic: "rates", Subject: "rates", Whole: true},
		{Time: 10, Arrival: 7, At: 6, Bytes: 70, Key: []byte("a"), Data: []byte(`{"at":10}`), Topic: "trades", Subject: "trades.a", Reply: "_INBOX.1", Header: header, Batched: true},
		{Time: 11, Arrival: 4, At: 1, Bytes: 64, Key: []byte("\xff\x00"), Hops: math.MaxUint16, Data: []byte{1, 0, 0, 0}, Wiring: "0123abcd", Link: math.MaxUint16, Baggage: []byte{9, 8}},
		{Time: math.MaxInt64, Arrival: 7, At: math.MinInt64, Hops: 1, Topic: "trades", Subject: "trades.a", Reply: "_INBOX.1", Header: header, Batched: true},
	}}
	return s
}

func TestVersionTwoIsReadAndWrittenAsEver(t *testing.T) {
	stored := readFile(t, goldenSorter)
	got, err := decode(stored)
	must(t, err)
	if diff := cmp.Diff(everyHeld(t), got); diff != "" {
		t.Error(diff)
	}
	written, err := got.encode()
	must(t, err)
	if diff := cmp.Diff(bodyOf(t, stored), bodyOf(t, written)); diff != "" {
		t.Error(diff)
	}
	if !bytes.HasPrefix(written, []byte("RINGSNAP\x02\x00\x00\x00")) {
		t.Errorf("a snapshot with a sorter begins with %q", written[:12])
	}
}

// disordered returns the records of messages that each have a header, and whose times overlap.
func disordered(messages, perMessage int) (held []Held) {
	random := rand.New(rand.NewPCG(1, 2))
	for m := range messages {
		header, arrival := nats.Header{"Nats-Msg-Id": {fmt.Sprintf("%016x", random.Uint64())}}, ring.Time(1e18+m*1e6)
		for range perMessage {
			at, key := arrival-ring.Time(random.IntN(20e6)), fmt.Append(nil, "key", random.IntN(1000))
			data := fmt.Appendf(nil, `{"symbol":%q,"at":%d,"price":%d}`, key, at, random.IntN(1e4))
			held = append(held, Held{Time: at, Arrival: arrival, At: arrival, Bytes: int64(len(data)), Key: key, Data: data, Topic: "trades", Subject: "trades.all", Header: header, Batched: perMessage > 1})
		}
	}
	slices.SortStableFunc(held, func(a, b Held) int { return int(a.Time - b.Time) })
	return held
}

func TestHeldRecordsComeBackAndShareTheirHeaders(t *testing.T) {
	g := graphOf(t, "")
	for messages, perMessage := range map[int]int{100: 200, maxEnvelopes + 500: 2} {
		want := Sorter{Held: disordered(messages, perMessage)}
		data, err := Capture(g, Checkpoint{Sorter: want}).encode()
		must(t, err)
		s, err := decode(data)
		must(t, err)
		got, err := s.Restore(g)
		must(t, err)
		if !reflect.DeepEqual(got.Sorter, want) {
			t.Fatalf("the records of %d messages have changed", messages)
		}
		headers := map[uintptr]bool{}
		for _, h := range got.Sorter.Held {
			headers[reflect.ValueOf(h.Header).Pointer()] = true
		}
		if len(headers) > messages*101/100 {
			t.Errorf("%d messages came back with %d headers", messages, len(headers))
		}
	}
}

func TestDamagedHeldRecordsBehindAGoodChecksumDoNoHarm(t *testing.T) {
	body := bodyOf(t, readFile(t, goldenSorter))
	read := func(body []byte) error {
		data, err := seal(sorterVersion, func(w io.Writer) error { _, err := w.Write(body); return err })
		must(t, err)
		_, err = decode(data)
		return err
	}
	for i := bytes.Index(body, everyHeld(t).Sorter.Watermarks); i < len(body); i++ {
		if err := read(body[:i]); !errors.Is(err, ErrCorrupt) {
			t.Fatalf("a cut at byte %d gives %v", i, err)
		}
		for _, value := range []byte{0, 0x7f, 0xff} {
			damaged := slices.Clone(body)
			damaged[i] = value
			if err := read(damaged); err != nil && !errors.Is(err, ErrCorrupt) {
				t.Fatalf("damage at byte %d gives %v", i, err)
			}
		}
	}
	for _, count := range []string{`"held":3`, `"held":5`} {
		if err := read(bytes.Replace(body, []byte(`"held":4`), []byte(count), 1)); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s gives %v", count, err)
		}
	}
}

func BenchmarkHeld(b *testing.B) {
	for _, perMessage := range []int{1, 100} {
		const records = 200_000
		s := &Snapshot{Sorter: Sorter{Held: disordered(records/perMessage, perMessage)}}
		data, err := s.encode()
		must(b, err)
		for name, run := range map[string]func(){"encode": func() { _, _ = s.encode() }, "decode": func() { _, _ = decode(data) }} {
			b.Run(fmt.Sprint(name, "/", perMessage), func(b *testing.B) {
				for b.Loop() {
					run()
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/records, "ns/record")
				b.ReportMetric(float64(len(data))/records, "bytes/record")
			})
		}
	}
}
