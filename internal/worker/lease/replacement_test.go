package lease

import (
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
)

func TestTwoVersionsStopTakingTurns(t *testing.T) {
	versions := []plan.Version{{"code": "earlier"}, {"code": "later"}}
	for interval, wantEnd := range map[time.Duration]bool{time.Minute: true, time.Hour: false} {
		current, now, turn := table{Version: versions[0]}, time.Now(), 1
		for ; turn < 5*maxTurns && !current.Replaced.bars(versions[turn%2].Digest(), "a new host"); turn++ {
			current.Workers, current.Replacement, now = map[string]member{"w": {}}, &replacement{}, now.Add(interval)
			current = current.commit(versions[turn%2], time.Second, nil, nil, now)
		}
		if ended := turn < 5*maxTurns; ended != wantEnd || ended && current.Version["code"] != "later" || len(current.Replaced.Former) > maxFormer+1 {
			t.Errorf("with a turn each %s, %v runs after %d, and %d workers are remembered", interval, current.Version, turn, len(current.Replaced.Former))
		}
	}
}

func TestAnOrderIsStoredOnceHoweverLateAWorkerBringsIt(t *testing.T) {
	version := plan.Version{"stage s: partitions": "1"}
	var current table
	bring := func(worker string, verbs ...string) string {
		c := claim{worker: worker, version: version, lease: time.Second, stages: []Capacity{{Stage: "s", Partitions: 1, MaxOwned: 1}}}
		for _, verb := range verbs { // as from a client that always uses one reply subject
			c.orders = append(c.orders, &pendingOrder{Order: Order{Verb: verb}, id: verb, stage: "s", follows: func(Order) bool { return true }})
		}
		current = current.renew(c, &failureDetector{}).table
		return current.Orders["s"].Verb
	}
	bring("quick")
	bring("slow")
	bring("quick", "pause", "resume")
	if got := bring("slow", "resume", "pause"); got != "resume" || len(current.Receipts) > 0 {
		t.Errorf("the order is %s, with the receipts %v", got, current.Receipts)
	}
	if got := bring("quick", "pause"); got != "pause" {
		t.Errorf("an order with an earlier one's ID leaves %s", got)
	}
}
