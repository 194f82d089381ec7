package eventtime

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

var runs = flag.Int("runs", 400, "how many seeds TestSimulation tries")

const (
	ms       = ring.Time(time.Millisecond)
	second   = ring.Time(time.Second)
	today    = 1_000_000 * second
	maxDrift = 2 * second
	maxSkew  = 200 * ms // of a partition's clock
)

// scenario says what the inputs are like. In all but wild, no record may be late.
type scenario int

const (
	live     scenario = iota // times are near the clock's, some of them ahead, and inputs fall silent
	backfill                 // streams hold old records, stored one stream after another
	replay                   // old records are published on one subject, slower than they happened
	arrivals                 // there is no event time
	wild                     // any time may come, max_held is small, and senders are passed over
	scenarios
)

// record is an input's, or the sum of the IDs that a partition's tick has closed.
type record struct {
	id, input, key int
	at, published  ring.Time
	sum            int
	position       Position
}

// world is some inputs, a first stage of several partitions, and a second of one. Both stages sum IDs over tick periods.
type world struct {
	*rand.Rand
	scenario scenario
	now      ring.Time
	period   ring.Time
	idle     time.Duration
	inputs   []plan.Input
	routed   bool // each partition gets only its own keys of a subject
	skewed   bool

	records   []record // in order of publishing
	published int
	first     []*node
	second    *node
}

// failure is what a check panics with.
type failure string

func fail(check, format string, args ...any) {
	panic(failure(check + ": " + fmt.Sprintf(format, args...)))
}

func (w *world) upTo(most ring.Time) ring.Time { return ring.Time(w.Int64N(int64(most) + 1)) }

func (w *world) lateness(input int) ring.Time { return ring.Time(w.inputs[input].EventTime.Lateness) }

func newWorld(seed uint64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), scenario: scenario(seed % uint64(scenarios)), now: today}
	w.period, w.routed, w.skewed = (1+w.upTo(4))*second, w.IntN(2) == 0, w.scenario != arrivals && w.IntN(2) == 0
	if w.IntN(3) > 0 {
		w.idle = time.Duration(100*ms + w.upTo(5*second))
	}
	for i := range 1 + w.IntN(3) {
		in := plan.Input{Topic: fmt.Sprint("in", i)}
		if w.scenario != arrivals {
			in.EventTime = &plan.EventTime{Lateness: time.Duration(second + w.upTo(2)*second)}
		}
		if w.scenario == backfill || w.scenario != replay && w.IntN(2) == 0 {
			in.Stream = in.Topic
		}
		if w.inputs = append(w.inputs, in); w.scenario == replay {
			w.idle = max(w.idle, in.EventTime.Lateness)
			break
		}
	}
	w.generate()
	w.build()
	return w
}

// generate makes the records. Times are coarse, so that many are equal.
func (w *world) generate() {
	const step = 100 * ms
	clock, history := w.now, make([]ring.Time, len(w.inputs))
	count := 50 + w.IntN(400)
	if w.scenario == backfill {
		count *= 3
	}
	for id := 1; id <= count; id++ {
		r := record{id: id, input: w.IntN(len(w.inputs)), key: w.IntN(1 + id%5)}
		if clock += ms + w.upTo(200)*ms; w.scenario != replay && w.IntN(40) == 0 {
			clock += w.upTo(15) * second
		}
		switch w.scenario {
		case live:
			r.at = (clock - w.upTo(w.lateness(r.input)-maxSkew-2*step)) / step * step
			if w.IntN(30) == 0 {
				r.at = clock + w.upTo(w.lateness(r.input)+maxDrift)
			}
		case backfill:
			r.input = (id - 1) * len(w.inputs) / count
			history[r.input] += step + w.upTo(5)*step
			r.at = today/2 + history[r.input] - w.upTo(w.lateness(r.input)/step)*step
			if w.IntN(20) == 0 {
				r.at = -1
			}
		case replay:
			history[0] += w.upTo(1) * step / 10
			r.at = today/2 + history[0] - w.upTo(w.lateness(0)/step)*step
		case arrivals:
			r.at = clock
		default:
			r.at = (clock + 7*second - w.upTo(20*second)) / step * step
		}
		r.published = clock
		w.records = append(w.records, r)
	}
	if w.scenario == backfill {
		w.now = clock + second
	}
}

func (w *world) build() {
	first := plan.Timing{Event: w.scenario != arrivals, Idle: w.idle, MaxHeld: 1 << 30, Sends: true}
	switch w.scenario {
	case backfill:
		first.MaxHeld = 220 // twice what lateness can hold, and less than a stream may have
	case wild:
		first.MaxHeld = 5 + w.Int64N(100)
	default:
	}
	if !first.Event && slices.ContainsFunc(w.inputs, func(in plan.Input) bool { return in.Stream == "" }) {
		first.Sources = []plan.TimeSource{{}}
	}
	for i := range w.inputs {
		if in := &w.inputs[i]; first.Event || in.Stream != "" {
			first.Sources = append(first.Sources, plan.TimeSource{Input: in})
		}
	}
	later, sender := plan.Timing{Event: first.Event, MaxHeld: 4 * first.MaxHeld}, &plan.Stage{Name: "first"}
	for index := range 1 + w.IntN(4) {
		w.first, sender.Partitions = append(w.first, w.newNode(first, index)), index+1
		later.Sources = append(later.Sources, plan.TimeSource{Sender: sender, Partition: index})
	}
	w.second = w.newNode(later, 0)
}

// run goes on until long after the last record. restarts is nil for none.
func (w *world) run(restarts *rand.Rand) {
	nodes := append(slices.Clone(w.first), w.second)
	end := max(w.now, w.records[len(w.records)-1].published) + 40*second
	for busy := true; busy || w.now < end; w.now += w.upTo(300 * ms) {
		for ; w.published < len(w.records) && w.records[w.published].published <= w.now; w.published++ {
			for _, n := range w.first {
				n.receive(&w.records[w.published])
			}
		}
		busy = false
		for _, n := range nodes {
			if w.scenario != replay && w.now < end-30*second && w.IntN(50) == 0 {
				n.stalledUntil = w.now + w.upTo(10*second)
			}
			for range w.IntN(60) {
				if w.now < n.stalledUntil || !n.step() {
					break
				}
				if restarts != nil && restarts.IntN(40) == 0 {
					n.restart()
				}
			}
			busy = busy || n.unread()
		}
		if w.now > end+1000*second {
			fail("stall", "input stays unread")
		}
	}
}

// check compares what the second stage has handled with a sort and a sum over all the records.
func (w *world) check() {
	var want []record
	refused := w.second.refused
	for _, n := range append(slices.Clone(w.first), w.second) {
		if held, _ := n.sorter.Held(); held > 0 && (w.scenario != wild || n != w.second) {
			fail("stall", "%d records are still held", held)
		}
		if n != w.second {
			refused += n.refused
		}
	}
	for _, r := range w.records {
		if r.at >= 0 {
			want = append(want, r)
		}
	}
	got := slices.DeleteFunc(slices.Clone(w.second.handled), func(r record) bool { return r.id == 0 })
	for _, r := range w.second.sorter.All() {
		if r.id != 0 {
			refused++
		}
	}
	if len(got)+refused != len(w.records) {
		fail("lost", "of %d records, %d were handled and %d refused", len(w.records), len(got), refused)
	}
	if w.scenario == wild {
		return
	}
	slices.SortStableFunc(want, func(x, y record) int { return cmp.Compare(x.at, y.at) })
	for i, r := range want {
		if got[i].at != r.at || got[i].id != r.id && !w.skewed {
			fail("order", "record %d of time %d came in the place of %d, of %d", got[i].id, got[i].at, r.id, r.at)
		}
	}
	sums := map[ring.Time]int{}
	for _, r := range want {
		sums[r.at-r.at%w.period+w.period] += r.id
	}
	for end, sum := range sums {
		switch closed, found := w.second.closed[end]; {
		case found && closed != [2]int{sum, sum}:
			fail("window", "the period before %d has the sums %v, not %d", end, closed, sum)
		case !found && (w.idle > 0 || w.scenario == arrivals || end <= want[len(want)-1].at):
			fail("stall", "the period before %d was never closed", end)
		case found && w.idle == 0 && w.scenario != arrivals && end > want[len(want)-1].at+1:
			fail("window", "the last period was closed, though idle is never")
		}
	}
}

func simulate(seed uint64) (failed failure) {
	defer func() {
		if cause := recover(); cause != nil {
			var ok bool
			if failed, ok = cause.(failure); !ok {
				panic(cause)
			}
		}
	}()
	steady, restarted := newWorld(seed), newWorld(seed)
	steady.run(nil)
	steady.check()
	restarted.run(rand.New(rand.NewPCG(seed, 1)))
	if !slices.Equal(steady.second.handled, restarted.second.handled) || steady.second.deliveries != restarted.second.deliveries {
		fail("restart", "the same deliveries gave other results")
	}
	return ""
}

// Sources give a node the clock and a stream's progress only as its demand asks, so a demand that is missing is a stall.
func TestSimulation(t *testing.T) {
	for seed := range uint64(*runs) {
		if failed := simulate(seed); failed != "" {
			t.Fatalf("seed %d: %s", seed, failed)
		}
	}
}

// wanted is what a durable stage tells its senders or, with no event time, what a core stage does.
func (w *world) wanted(sender int, above ring.Time) ring.Time {
	wanted := above - above%w.period + w.period
	if asked := w.second.demand.Progress[sender]; w.scenario == arrivals && asked > above && asked != transport.Never {
		return min(wanted, asked)
	}
	return wanted
}
