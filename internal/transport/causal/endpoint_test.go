package causal

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ringbus/ringbus/hlc"
)

const (
	testPayload = 2000
	bigBytes    = 300 // needs a bin32
)

var testLinks = map[uint16]Link{0: {RecordBytes: 8, MaxHops: 2}, 2: {RecordBytes: bigBytes}}

func edge(stage string) Edge { return Edge{Stage: stage, Partitions: 1, Links: testLinks} }

// rig joins endpoints of one partition each. Messages wait until it is told to deliver them.
type rig struct {
	ends   map[string]*Endpoint
	wire   []packet
	events []Event
}

type packet struct {
	to      string
	payload []byte
}

func (r *rig) open(stage string, c Config) *Endpoint {
	c.Self, c.Incarnation, c.MaxPayload = Address{Stage: stage}, cmp.Or(c.Incarnation, 1), cmp.Or(c.MaxPayload, testPayload)
	c.Clock = cmp.Or(c.Clock, hlc.New(nil, time.Hour))
	c.Send = func(to Address, p []byte) { r.wire = append(r.wire, packet{to.Stage, bytes.Clone(p)}) }
	c.Report = func(e Event) { r.events = append(r.events, e) }
	if r.ends == nil {
		r.ends = map[string]*Endpoint{}
	}
	r.ends[stage] = New(c)
	r.ends[stage].Open()
	r.deliver()
	return r.ends[stage]
}

func (r *rig) deliver() {
	for ; len(r.wire) > 0; r.wire = r.wire[1:] {
		if e := r.ends[r.wire[0].to]; e != nil {
			e.Receive(r.wire[0].payload)
		}
	}
}

func (r *rig) wantEvents(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, e := range r.events {
		got = append(got, string(e.Kind)+": "+e.String())
	}
	if r.events = nil; !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Errorf("events:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// pair returns stages a and z, with one channel between them.
func pair(c Config) (r *rig, a, z *Endpoint) {
	r = &rig{}
	sender, receiver := c, c
	sender.To, receiver.From = []Edge{edge("z")}, []Edge{edge("a")}
	return r, r.open("a", sender), r.open("z", receiver)
}

func flush(t testing.TB, e *Endpoint, records ...Record) {
	t.Helper()
	for i := range records {
		if err := e.Add(0, 0, 0, &records[i]); err != nil {
			t.Fatal(err)
		}
	}
	e.Flush()
}

func small() Record { return Record{Data: make([]byte, 8)} }

func TestSilenceIsPassedOverAfterMaxWaitAndWhatFollowsIsLate(t *testing.T) {
	var r rig
	var now int64
	clock := func() *hlc.Clock { return hlc.New(func() int64 { return now }, time.Hour) }
	a := r.open("a", Config{To: []Edge{edge("z")}, Clock: clock()})
	b := r.open("b", Config{To: []Edge{edge("z")}, Clock: clock()})
	z := r.open("z", Config{From: []Edge{edge("a"), edge("b")}, Clock: clock(), MaxWait: 400 * time.Millisecond})
	delete(r.ends, "b")
	flush(t, b, small(), small())
	delayed := r.wire
	r.wire, now = nil, 1e9
	flush(t, a, small())

	var waited time.Duration
	for ; waited < time.Second; waited += z.Period() {
		r.deliver()
		if _, ok := z.Next(); ok {
			break
		}
		z.Tick()
	}
	if waited != 450*time.Millisecond { // the first tick may come at once
		t.Errorf("waited for %v", waited)
	}
	r.wantEvents(t, "silent_sender: stage b, partition 0 has been silent for max_wait, and is no longer waited for")

	r.wire = delayed
	r.deliver()
	if f, ok := z.Next(); !ok || !f.Late {
		t.Errorf("got %+v, want a late frame", f)
	}
	r.wantEvents(t, "resumed: stage b, partition 0 is no longer silent", "late: 2 records from stage b, partition 0 came after")
}

func TestAGapIsCountedAndItsCreditComesBack(t *testing.T) {
	r, a, z := pair(Config{WindowBytes: 1})
	flush(t, a, small(), small(), small())
	flush(t, a, small())
	if _, unsent := a.Queued(); unsent != 1 || a.Room() {
		t.Errorf("%d frames wait for credit, and Room is %v", unsent, a.Room())
	}
	r.wire = nil
	a.Tick()
	r.deliver()
	if f, _ := z.Next(); f.Records != 1 || !a.Room() {
		t.Errorf("got %d records, and Room is %v", f.Records, a.Room())
	}
	r.wantEvents(t, "gap: 3 records from stage a, partition 0 were lost on the way")
}

func TestAZombieAndAKilledReceiverAreReported(t *testing.T) {
	r, zombie, _ := pair(Config{})
	a := r.open("a", Config{To: []Edge{edge("z")}, Incarnation: 2})
	flush(t, zombie, small())
	r.deliver()
	r.wantEvents(t, "zombie: refused a message with 1 records from a former owner of stage a, partition 0")

	flush(t, a, small(), small())
	r.open("z", Config{From: []Edge{edge("a")}, Incarnation: 2})
	r.wantEvents(t, "unconfirmed: stage z, partition 0 never confirmed the last 2 records sent to it")
}

func TestAFastClockIsReportedOnceAndFollowed(t *testing.T) {
	var r rig
	fast := hlc.New(func() int64 { return time.Now().Add(2 * time.Hour).UnixNano() }, time.Hour)
	a := r.open("a", Config{To: []Edge{edge("z")}, Clock: fast})
	z := r.open("z", Config{From: []Edge{edge("a")}})
	cause := fast.Now()
	flush(t, a, small())
	r.deliver()
	if f, _ := z.Next(); f.Stamp <= cause {
		t.Errorf("stamp %s is not above its cause's, %s", f.Stamp, cause)
	}
	r.wantEvents(t, "fast_clock: a clock at or before stage a, partition 0 is fast: stamp ")
}

func TestCloseGivesBackWhatIsQueued(t *testing.T) {
	r, a, z := pair(Config{WindowBytes: 1})
	flush(t, a, small())
	flush(t, a, small(), small())
	r.deliver()
	unread, _ := z.Close()
	r.deliver()
	if a.Delivered() {
		t.Error("Delivered is true with a backlog")
	}
	_, unsent := a.Close()
	if len(unread) != 1 || len(unsent) != 1 || len(readAll(unread[0])) != 1 || len(readAll(unsent[0])) != 2 {
		t.Errorf("unread %+v, unsent %+v", unread, unsent)
	}
	r.wantEvents(t)
}

func TestFeedbackIsBoundedAndNeverHoldsTheEgress(t *testing.T) {
	var r rig
	loop := []Edge{{Stage: "a", Partitions: 1, Feedback: true, Links: testLinks}}
	a := r.open("a", Config{From: loop, To: loop, WindowBytes: 1000})
	record, hops := small(), 0
	for ; hops < 10 && a.Add(0, 0, 0, &record) == nil; hops++ {
		a.Flush()
		r.deliver()
		f, _ := a.Next()
		f.Next(&record)
	}
	if err := a.Add(0, 0, 0, &record); hops != 2 || !errors.Is(err, ErrHopLimit) {
		t.Errorf("after %d hops: %v", hops, err)
	}

	var err error
	record = small()
	for i := 0; err == nil && i < 20; i++ {
		err = a.Add(0, 0, 0, &record)
		a.Flush()
		r.deliver()
	}
	if !errors.Is(err, ErrFeedbackFull) || !a.Room() {
		t.Errorf("got %v, and Room is %v", err, a.Room())
	}
}

// TestThreeGoroutines is for the race detector: the simulator has only one.
func TestThreeGoroutines(t *testing.T) {
	const records = 20_000
	inboxes := map[string]chan []byte{"a": make(chan []byte, 4*records), "z": make(chan []byte, 4*records)}
	var pumps sync.WaitGroup
	done := make(chan struct{})
	start := func(stage string, c Config) *Endpoint {
		c.Self, c.Incarnation, c.MaxPayload, c.WindowBytes, c.Clock = Address{Stage: stage}, 1, testPayload, 4000, hlc.New(nil, time.Hour)
		c.Send = func(to Address, p []byte) { inboxes[to.Stage] <- bytes.Clone(p) }
		c.Report = func(e Event) { t.Error(e) }
		e := New(c)
		e.Open()
		pumps.Go(func() {
			for {
				select {
				case p := <-inboxes[stage]:
					e.Receive(p)
				case <-done:
					return
				}
			}
		})
		return e
	}
	a, z := start("a", Config{To: []Edge{edge("z")}}), start("z", Config{From: []Edge{edge("a")}})
	pumps.Go(func() {
		for n := uint64(0); n < records; a.Flush() {
			for !a.Room() {
				<-a.Writable()
			}
			for end := n + 100; n < end; n++ {
				if err := a.Add(0, 0, 0, &Record{Data: be.AppendUint64(nil, n)}); err != nil {
					t.Error(err)
				}
			}
		}
		for !a.Delivered() {
			<-a.Writable()
		}
		a.Close()
		z.Stop()
	})
	var next uint64
	for !z.Ended() {
		f, ok := z.Next()
		if !ok {
			<-z.Readable()
		}
		for _, r := range readAll(f) {
			if be.Uint64(r.Data) == next {
				next++
			}
		}
	}
	close(done)
	if pumps.Wait(); next != records {
		t.Errorf("got %d records in order, of %d", next, records)
	}
}
