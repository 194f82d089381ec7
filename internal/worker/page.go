package worker

import (
	"fmt"
	"slices"
	"time"

	"github.com/ringbus/ringbus/gpu"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker/status"
)

// statusPage gives the status page the whole pipeline's graph, with the figures of the part that runs here.
func (w *Worker) statusPage() status.Snapshot {
	v := w.current.Load()
	page := graphOf(v.plan)
	page.State, page.Stages = w.state(), []status.Stage{}
	page.PayloadsHidden = !w.opts.ShowPayloads
	devices := w.devices.Load()
	if devices == nil {
		return page
	}
	page.Worker, page.DroppedUnknown = w.leases.Worker(), w.unknownLosses() > 0
	for _, health := range devices.health() {
		page.Devices = append(page.Devices, describeDevice(health))
	}
	page.Uptime = time.Since(w.began).Seconds() // after reading the devices, which can take a while
	for _, s := range w.stages {
		all := s.stats()
		page.Stages = append(page.Stages, s.summary(all))
		s.addToPage(&page, v.of(s), all)
	}
	slices.SortStableFunc(page.Dead, func(a, b status.DeadLetter) int { return b.Time.Compare(a.Time) })
	page.Dead = page.Dead[:min(len(page.Dead), stats.RecentLetters)]
	return page
}

// graphOf returns the page's topics and kernels, with no figures.
func graphOf(p *plan.Plan) status.Snapshot {
	page := status.Snapshot{Pipeline: p.Name, Durable: p.Storage != nil}
	kernels := func(ports []plan.Port) (names []string) {
		for _, port := range ports {
			names = append(names, port.Kernel)
		}
		return names
	}
	for _, t := range p.Topics {
		page.Topics = append(page.Topics, status.Topic{Name: t.Name, Subject: t.Subject, From: kernels(t.Publishers), To: kernels(slices.Concat(t.Subscribers, t.Lookups))})
	}
	for _, s := range p.Stages {
		for _, k := range s.Graph.Kernels {
			page.Kernels = append(page.Kernels, status.Kernel{Name: k.Name, Use: k.Def.Name, Stage: s.Name})
		}
	}
	return page
}

// summary adds up the figures of all of a stage's partitions.
func (s *localStage) summary(all []partitionStats) status.Stage {
	shown := status.Stage{Name: s.plan.Name, Backend: string(s.code().backend), Mode: string(s.currentMode()), Partitions: s.plan.Partitions}
	var total partitionStats
	for index, one := range all {
		total, shown.Waiting = total.plus(one), shown.Waiting+one.unread()
		if one.owned {
			shown.WaitingUnknown = shown.WaitingUnknown || one.LagUnknown
			shown.Owned = append(shown.Owned, index)
		}
	}
	shown.Counters, shown.Restarts = total.Counters, total.Restarts
	if slices.ContainsFunc(all, func(one partitionStats) bool { return one.Time != nil }) {
		shown.Time = timeOf(s.plan, all...)
	}
	for _, bound := range stats.LatencyBounds {
		shown.Bounds = append(shown.Bounds, bound.Seconds())
	}
	shown.Latency = total.Latency.Counts[:]
	return shown
}

// addToPage adds the figures of a stage's partitions to the page's dead letters, kernels and topics.
func (s *localStage) addToPage(page *status.Snapshot, code *stageCode, all []partitionStats) {
	for i, r := range all {
		if r.hasExecutor() && r.version.of(s) != code { // a reload is under way
			all[i].Executor = executor.Stats{}
		}
	}
	first := slices.IndexFunc(page.Kernels, func(k status.Kernel) bool { return k.Stage == s.plan.Name })
	for _, r := range all {
		for _, l := range r.Letters {
			page.Dead = append(page.Dead, status.DeadLetter{
				Time: l.At, Stage: s.plan.Name, Subject: status.Text(l.Subject), Reason: status.Text(l.Reason), Payload: status.Text(l.Payload),
			})
		}
		for i, one := range r.Executor.Kernels {
			k := &page.Kernels[first+i]
			k.Copies, k.Handled, k.Keys, k.Busy = k.Copies+1, k.Handled+one.Messages, k.Keys+one.Keys, k.Busy+one.Busy.Seconds()
		}
	}
	running := slices.DeleteFunc(slices.Clone(all), func(r partitionStats) bool { return !r.hasExecutor() })
	for _, rings := range code.topics {
		t := &page.Topics[slices.IndexFunc(page.Topics, func(t status.Topic) bool { return t.Name == rings.topic })]
		records, fullest := uint64(0), executor.RingStats{Depth: t.Depth, Capacity: t.Capacity}
		for _, r := range running {
			records, fullest = records+rings.written(r.Executor.Rings), fuller(fullest, rings.fullest(r.Executor.Rings))
		}
		t.Records, t.Depth, t.Capacity = max(t.Records, records), fullest.Depth, fullest.Capacity // other stages carry the same records
	}
}

func describeDevice(h gpu.Health) status.Device {
	device, r := status.Device{Name: h.Device, Status: string(h.Status), Reasons: h.Reasons}, h.Readings
	add := func(name, value string) {
		device.Sensors = append(device.Sensors, status.Sensor{Name: name, Value: value})
	}
	if r.Utilization != nil {
		add("in use", fmt.Sprintf("%.0f%%", 100**r.Utilization))
	}
	if used, total := r.MemoryUsedBytes, r.MemoryTotalBytes; used != nil && total != nil {
		add("memory", fmt.Sprintf("%.1f of %.1f GiB", float64(*used)/(1<<30), float64(*total)/(1<<30)))
	}
	if r.TemperatureCelsius != nil {
		add("temperature", fmt.Sprintf("%.0f °C", *r.TemperatureCelsius))
	}
	if r.PowerWatts != nil {
		add("power", fmt.Sprintf("%.0f W", *r.PowerWatts))
	}
	if r.CorrectedErrors != nil && r.UncorrectedErrors != nil {
		add("ECC errors", fmt.Sprint(*r.CorrectedErrors+*r.UncorrectedErrors))
	}
	return device
}
