package worker

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/ringbus/ringbus/gpu"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/internal/worker/reload"
)

func perPartition(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"stage", "partition"}, labels...), nil)
}

var (
	recordsIn       = perPartition("ringbus_records_in_total", "Records read from input subjects.")
	recordsOut      = perPartition("ringbus_records_out_total", "Records published to output subjects or as replies.")
	recordsDead     = perPartition("ringbus_records_dead_total", "Records that became dead letters.")
	recordsDropped  = perPartition("ringbus_records_dropped_total", "Records known to be lost, to overload or to a stop that could not drain. A batch that is lost unread counts as one.")
	channelReceived = perPartition("ringbus_channel_received_total", "Records that came from other stages, or as feedback.")
	channelSent     = perPartition("ringbus_channel_sent_total", "Records that left for other stages, or as feedback.")
	channelEvents   = perPartition("ringbus_channel_events_total", "Trouble on the channels between stages.", "kind", "peer_stage", "peer_partition")
	mergeWait       = perPartition("ringbus_merge_wait_seconds_total", "Time in which records from other stages waited for their possible causes.")
	restarts        = perPartition("ringbus_executor_restarts_total", "Executors that were replaced, after a failure or by a reset.")
	partitionOwned  = perPartition("ringbus_partition_owned", "1 while this worker runs the partition.")
	partitionPaused = perPartition("ringbus_partition_paused", "1 while the partition is paused.")
	lag             = perPartition("ringbus_lag_messages", "Messages that wait for the partition, in the worker, its log or a stream. NaN while that cannot be known.")
	latency         = perPartition("ringbus_latency_seconds", "From a record's arrival in the pipeline until this stage has handed its results on. It includes the time that the record was held for sorting.")

	recordsLate   = perPartition("ringbus_records_late_total", "Records that came after a later record, tick or expiry had been handled.", "kind", "source")
	recordsEarly  = perPartition("ringbus_records_early_total", "Records that went on before their watermark, to keep within max_held.")
	heldRecords   = perPartition("ringbus_held_records", "Records that are held to be put in time order.")
	heldBytes     = perPartition("ringbus_held_bytes", "The memory that those records take.")
	maxHeldBytes  = perPartition("ringbus_max_held_bytes", "The most that they may take.")
	watermark     = perPartition("ringbus_watermark_seconds", "The Unix time before which no more records are expected of an input or an earlier stage.", "kind", "source")
	watermarkLag  = perPartition("ringbus_watermark_lag_seconds", "The worker's clock less that watermark.", "kind", "source")
	sourceSlowest = perPartition("ringbus_time_source_slowest", "1 while this input or stage holds time back.", "kind", "source")
	sourcePaused  = perPartition("ringbus_time_source_paused", "1 while this input, or a partition of this stage, is ahead and is not read.", "kind", "source")
	sourceAbsent  = perPartition("ringbus_time_source_absent", "Partitions of this stage that are silent, and are passed over.", "kind", "source")

	ringDepth    = perPartition("ringbus_ring_depth", "Records that wait in the fullest ring of a topic.", "topic")
	ringCapacity = perPartition("ringbus_ring_capacity", "Records that fit in that ring.", "topic")

	kernelKeys     = perPartition("ringbus_kernel_keys", "Keys in a kernel's state table.", "kernel")
	kernelMaxKeys  = perPartition("ringbus_kernel_max_keys", "Keys that fit in that table.", "kernel")
	lookupRows     = perPartition("ringbus_lookup_rows", "Rows in a kernel's lookup.", "kernel", "lookup")
	lookupMaxRows  = perPartition("ringbus_lookup_max_rows", "Rows that fit in a lookup that follows a topic.", "kernel", "lookup")
	kernelMessages = perPartition("ringbus_kernel_messages_total", "Messages and ticks that a kernel has handled.", "kernel")
	kernelRounds   = perPartition("ringbus_kernel_rounds_total", "Rounds in which it handled them.", "kernel")
	kernelBusy     = perPartition("ringbus_kernel_busy_seconds_total", "Time in those rounds. Its rate is the kernel's busy share.", "kernel")
	kernelQueue    = perPartition("ringbus_kernel_queue_seconds_total", "The wait of each round's oldest message, summed over rounds.", "kernel")
	kernelHandler  = perPartition("ringbus_kernel_handler_seconds_total", "Time in handlers, by the device's timer.", "kernel")

	refusals      = prometheus.NewDesc("ringbus_messages_refused_total", "Messages that the server discarded for want of a permission.", nil, nil)
	reloads       = prometheus.NewDesc("ringbus_reloads_total", "Reloads that the worker took part in, by their result.", []string{"result"}, nil)
	unknownLosses = prometheus.NewDesc("ringbus_unknown_losses_total", "Times that an unknown number of messages may have been lost.", nil, nil)
	ready         = prometheus.NewDesc("ringbus_ready", "1 while /ready succeeds.", nil, nil)
)

// metrics reads the runners' own counters at each scrape, so the data path takes no lock for them.
func (w *Worker) metrics() prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	prometheus.WrapRegistererWith(prometheus.Labels{"pipeline": w.plan.Name}, registry).MustRegister(collector{w})
	return registry
}

type collector struct{ *Worker }

// Describe sends nothing, which makes the collector unchecked: a series may appear with its channel or sensor.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(to chan<- prometheus.Metric) {
	to <- prometheus.MustNewConstMetric(ready, prometheus.GaugeValue, oneIf(c.state() == stateReady))
	if devices := c.devices.Load(); devices != nil {
		to <- prometheus.MustNewConstMetric(unknownLosses, prometheus.CounterValue, float64(c.unknownLosses()))
		refused, _ := c.conn.Refused()
		to <- prometheus.MustNewConstMetric(refusals, prometheus.CounterValue, float64(refused))
		for _, result := range []reload.Result{reload.Reloaded, reload.Unchanged, reload.Refused} {
			to <- prometheus.MustNewConstMetric(reloads, prometheus.CounterValue, float64(c.reloads.Count(result)), string(result))
		}
		for _, health := range devices.health() {
			collectDevice(health, to)
		}
	}
	c.otherStages(to)
	for _, s := range c.stages {
		for index, r := range s.stats() {
			out := series{to, []string{s.plan.Name, strconv.Itoa(index)}}
			out.totals(r)
			if s.plan.Timing.Sorts() {
				out.time(timeOf(s.plan, r), r.Time != nil)
			}
			if r.hasExecutor() {
				out.ringsAndKernels(r.version.of(s), r)
			}
		}
	}
}

// otherStages gives the partitions that this worker may not run a series too, so that an alert sees one that no worker runs.
func (c collector) otherStages(to chan<- prometheus.Metric) {
	for _, s := range c.plan.Stages {
		if !slices.ContainsFunc(c.stages, func(local *localStage) bool { return local.plan == s }) {
			for index := range s.Partitions {
				series{to, []string{s.Name, strconv.Itoa(index)}}.gauge(partitionOwned, 0)
			}
		}
	}
}

// series sends the metrics of one partition.
type series struct {
	to     chan<- prometheus.Metric
	labels []string
}

func (s series) count(desc *prometheus.Desc, value float64, more ...string) {
	s.to <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, value, slices.Concat(s.labels, more)...)
}

func (s series) gauge(desc *prometheus.Desc, value float64, more ...string) {
	s.to <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, slices.Concat(s.labels, more)...)
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (s series) totals(r partitionStats) {
	s.count(recordsIn, float64(r.In))
	s.count(recordsOut, float64(r.Out))
	s.count(recordsDead, float64(r.Dead))
	s.count(recordsDropped, float64(r.Dropped))
	s.count(channelReceived, float64(r.Received))
	s.count(channelSent, float64(r.Sent))
	s.count(mergeWait, r.MergeWait.Seconds())
	s.count(restarts, float64(r.Restarts))
	s.gauge(partitionOwned, oneIf(r.owned))
	for event, times := range r.events {
		peerPartition := ""
		if event.Peer.Stage != "" {
			peerPartition = strconv.Itoa(event.Peer.Partition)
		}
		s.count(channelEvents, float64(times), string(event.Kind), event.Peer.Stage, peerPartition)
	}
	if r.owned {
		s.gauge(partitionPaused, oneIf(r.paused))
		if r.LagUnknown {
			s.gauge(lag, math.NaN()) // a missing series would leave a sum too low
		} else {
			s.gauge(lag, float64(r.unread()))
		}
		s.histogram(latency, r.Latency)
	}
}

// time sends a sorting partition's totals and, while it runs, its watermarks.
func (s series) time(t *control.Time, running bool) {
	s.count(recordsEarly, float64(t.Early))
	for _, source := range t.Sources {
		s.count(recordsLate, float64(source.Late), string(source.Kind), source.Name)
	}
	if !running {
		return
	}
	s.gauge(heldRecords, float64(t.HeldRecords))
	s.gauge(heldBytes, float64(t.HeldBytes))
	s.gauge(maxHeldBytes, float64(t.MaxHeld))
	for _, source := range t.Sources {
		labels := []string{string(source.Kind), source.Name}
		s.gauge(sourceSlowest, oneIf(t.HeldBackBy.Is(source)), labels...)
		s.gauge(sourcePaused, oneIf(source.Paused), labels...)
		if source.Kind == control.SourceStage {
			s.gauge(sourceAbsent, float64(len(source.Absent)), labels...)
		}
		if source.Lag != nil {
			s.gauge(watermark, float64(source.Watermark.UnixMicro())/1e6, labels...)
			s.gauge(watermarkLag, float64(*source.Lag), labels...)
		}
	}
}

func (s series) histogram(desc *prometheus.Desc, h stats.Histogram) {
	var count uint64
	buckets := make(map[float64]uint64, len(stats.LatencyBounds))
	for i, bound := range stats.LatencyBounds {
		count += h.Counts[i]
		buckets[bound.Seconds()] = count
	}
	s.to <- prometheus.MustNewConstHistogram(desc, count+h.Counts[len(stats.LatencyBounds)], h.Sum.Seconds(), buckets, s.labels...)
}

func (s series) ringsAndKernels(of *stageCode, r partitionStats) {
	for _, t := range of.topics {
		ring := t.fullest(r.Executor.Rings)
		s.gauge(ringDepth, float64(ring.Depth), t.topic)
		s.gauge(ringCapacity, float64(ring.Capacity), t.topic)
	}
	for i, figures := range r.Executor.Kernels {
		k := &of.graph.Kernels[i]
		s.count(kernelMessages, float64(figures.Messages), k.Name)
		s.count(kernelRounds, float64(figures.Rounds), k.Name)
		s.count(kernelBusy, figures.Busy.Seconds(), k.Name)
		if k.Def.State != nil {
			s.gauge(kernelKeys, float64(figures.Keys), k.Name)
			s.gauge(kernelMaxKeys, float64(k.KeyBound()), k.Name)
		}
		for index, rows := range figures.Rows {
			if l, name := &k.Lookups[index], k.Def.Lookups[index].Name; l.File != nil {
				s.gauge(lookupRows, float64(l.File.Len()), k.Name, name)
			} else {
				s.gauge(lookupRows, float64(rows), k.Name, name)
				s.gauge(lookupMaxRows, float64(l.RowBound()), k.Name, name)
			}
		}
		if k.Options.Timestamps {
			s.count(kernelQueue, figures.Queue.Seconds(), k.Name)
			s.count(kernelHandler, figures.Handler.Seconds(), k.Name)
		}
	}
}

// collectDevice gives a metric for each sensor that the device has, and none for the others.
func collectDevice(h gpu.Health, to chan<- prometheus.Metric) {
	readings := h.Readings.Metrics()
	if h.Score != nil {
		readings["health_ratio"] = *h.Score
	}
	for _, name := range slices.Sorted(maps.Keys(readings)) {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(name, "_total") {
			kind = prometheus.CounterValue
		}
		desc := prometheus.NewDesc("ringbus_device_"+name, "A reading of the whole device, for all its users.", []string{"device"}, nil)
		to <- prometheus.MustNewConstMetric(desc, kind, readings[name], h.Device)
	}
}
