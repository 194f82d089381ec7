package worker

import (
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/status"
)

// snapshot gives the status page the whole pipeline's graph, with the figures of the part that runs here.
func (n *Worker) snapshot() status.Snapshot {
	page := outline(n.plan)
	page.State, page.Stages = n.state().String(), []status.Stage{}
	sensors := n.sensors.Load()
	if sensors == nil {
		return page
	}
	page.Worker = n.leases.Worker()
	for _, health := range sensors.read() {
		page.Devices = append(page.Devices, describeDevice(health))
	}
	page.Uptime = time.Since(n.began).Seconds() // after the sensors, which can take a while
	for _, s := range n.shares {
		readings := make([]reading, s.stage.Partitions)
		for index := range readings {
			readings[index] = s.read(index)
		}
		s.showStage(&page, readings)
		s.showGraph(&page, slices.DeleteFunc(readings, func(r reading) bool { return len(r.executor.Kernels) == 0 }))
	}
	slices.SortStableFunc(page.Dead, func(a, b status.DeadLetter) int { return b.Time.Compare(a.Time) })
	page.Dead = page.Dead[:min(len(page.Dead), keptLetters)]
	return page
}

func outline(p *plan.Plan) status.Snapshot {
	page := status.Snapshot{Pipeline: p.Name, Durable: p.Storage != nil}
	kernels := func(ports []plan.Port) (names []string) {
		for _, port := range ports {
			names = append(names, port.Kernel)
		}
		return names
	}
	for _, t := range p.Topics {
		page.Topics = append(page.Topics, status.Topic{Name: t.Name, Subject: t.Subject, From: kernels(t.Publishers), To: kernels(t.Subscribers)})
	}
	for _, s := range p.Stages {
		for _, k := range s.Graph.Kernels {
			page.Kernels = append(page.Kernels, status.Kernel{Name: k.Name, Use: k.Def.Name, Stage: s.Name})
		}
	}
	return page
}

func (s *share) showStage(page *status.Snapshot, readings []reading) {
	shown := status.Stage{Name: s.stage.Name, Backend: string(s.backend), Mode: string(s.currentMode()), Partitions: s.stage.Partitions}
	var total tally
	for index, r := range readings {
		total, shown.Waiting = total.plus(r.tally), shown.Waiting+r.lag
		if r.owned {
			shown.Owned = append(shown.Owned, index)
		}
		for _, l := range r.letters {
			page.Dead = append(page.Dead, status.DeadLetter{
				Time: l.At, Stage: s.stage.Name, Subject: status.Text(l.Subject), Reason: status.Text(l.Reason), Payload: status.Text(l.Payload),
			})
		}
	}
	shown.In, shown.Out, shown.Dead, shown.Dropped, shown.Restarts = total.In, total.Out, total.Dead, total.Dropped, total.restarts
	for _, bound := range partition.LatencyBounds {
		shown.Bounds = append(shown.Bounds, bound.Seconds())
	}
	shown.Latency = total.latency.Counts[:]
	page.Stages = append(page.Stages, shown)
}

// showGraph takes the readings of partitions whose executors run.
func (s *share) showGraph(page *status.Snapshot, readings []reading) {
	first := slices.IndexFunc(page.Kernels, func(k status.Kernel) bool { return k.Stage == s.stage.Name })
	for _, r := range readings {
		for i, stats := range r.executor.Kernels {
			k := &page.Kernels[first+i]
			k.Copies, k.Handled, k.Keys, k.Busy = k.Copies+1, k.Handled+stats.Messages, k.Keys+stats.Keys, k.Busy+stats.Busy.Seconds()
		}
	}
	for _, c := range s.carriages {
		t := &page.Topics[slices.IndexFunc(page.Topics, func(t status.Topic) bool { return t.Name == c.topic })]
		records, fullest := uint64(0), executor.RingStats{Depth: t.Depth, Capacity: t.Capacity}
		for _, r := range readings {
			records, fullest = records+c.written(r.executor.Rings), fuller(fullest, c.fullest(r.executor.Rings))
		}
		t.Records, t.Depth, t.Capacity = max(t.Records, records), fullest.Depth, fullest.Capacity // other stages carry the same records
	}
}
