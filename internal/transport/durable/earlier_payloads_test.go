package durable

import (
	"testing"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

func TestAnEarlierReplayIsRefusedIfAHeldRecordIsReadOtherwise(t *testing.T) {
	p, err := plan.Parse("p.yaml", []byte(`
name: p
topics: {in: {subject: in, event_time: {field: at, lateness: 1h}}, out: {subject: out}}
kernels: {k: {use: ewma, subscribes: [in], publishes: [out]}}`), plan.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for at, refused := range map[string]bool{"2024-07-01T09:30:00Z": false, "2024-07-01T09:30:00": true} {
		held := snapshot.Held{Topic: "in", Subject: "in", Data: []byte(`{"value":1,"at":"` + at + `"}`)}
		if change := changeInHeld(p.Stages[0], &snapshot.Snapshot{Sorter: snapshot.Sorter{Held: []snapshot.Held{held}}}); (change != "") != refused {
			t.Errorf("%s gave %q", at, change)
		}
	}
}
