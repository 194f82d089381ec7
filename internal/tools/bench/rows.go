package bench

import (
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/examples/nexmark"
	"github.com/ringbus/ringbus/examples/nexmark/generator"
	"github.com/ringbus/ringbus/internal/worker"
)

// The figures that rows take from a sample.
func rate(s sample) float64      { return s.rate }
func cpuNanos(s sample) float64  { return s.cpuSeconds * 1e9 }
func mebibytes(s sample) float64 { return s.mebibytes }
func median(s sample) float64    { return s.median }
func p99(s sample) float64       { return s.p99 }
func seconds(s sample) float64   { return s.seconds }

func perCPUSecond(s sample) float64 {
	if s.cpuSeconds == 0 {
		return 0
	}
	return 1 / s.cpuSeconds
}

func onCPUs(t target) targets     { return targets{worker.Go: t, worker.Native: t} }
func everywhere(t target) targets { return targets{worker.Go: t, worker.Native: t, worker.CUDA: t} }

// groups returns every row, in the order in which they run.
func groups(size float64) []group {
	return []group{
		lightRows(), protobufRows(), latencyRows(), heavyRows(), modelRows(), gpuRows(), stageRows(), keyRows(), replyRows(), lookupRows(size), eventTimeRows(size),
		durableRows(), recoveryRows(size), reloadRows(size), fileRows(size), growthRows(), eventTimeGrowthRows(size), overloadRows(),
	}
}

// compare is the row that takes the same figure from two trials, or from one if baseline is nil.
func compare(name, measure, unit string, figure func(sample) float64, ours, baseline *trial, t targets) row {
	return row{name: name, measure: measure, unit: unit, ours: operand{ours, figure}, baseline: operand{baseline, figure}, targets: t}
}

func rates(name, measure string, ours, baseline *trial, t targets) row {
	return compare(name, measure, "records/s", rate, ours, baseline, t)
}

var (
	singles = readings{keys: 1000, records: 1}
	batches = readings{keys: 1000, records: 100}
)

func lightRows() group {
	relay, byHand := throughputTrial(singles.relayed, baselineSpec(roleRelay)), throughputTrial(singles.averaged, baselineSpec(roleByHand))
	unstamped, batched := ewmaPipeline{readings: singles, unstamped: true}.throughputTrial(), ewmaPipeline{readings: batches}.throughputTrial()
	return group{name: "light", plotted: true, rows: []row{
		rates("ewma", "ewma, a record a message ÷ a relay that adds a header",
			ewmaPipeline{readings: singles}.throughputTrial(), relay, everywhere(target{AtLeast: 0.9, Aim: 1})),
		compare("ewma-cpu", "The same unstamped, by CPU time ÷ a hand-written worker", "records/CPU s",
			perCPUSecond, unstamped, byHand, onCPUs(target{AtLeast: 1.5, Aim: 2.5})),
		rates("batch", "100 records a message ÷ hand-written, one a message", batched, byHand, everywhere(target{AtLeast: 6, Aim: 15})),
		rates("batch-same", "100 records a message ÷ hand-written, the same batches",
			batched, throughputTrial(batches.averaged, baselineSpec(roleByHand)), everywhere(target{AtLeast: 2, Aim: 4})),
	}}
}

func latencyRows() group {
	const offered = 10_000
	ours, relay := latencyTrial(offered, singles.averaged, ewmaPipeline{readings: singles}.spec()), latencyTrial(offered, singles.relayed, baselineSpec(roleRelay))
	t := everywhere(target{AtMost: 1.5, Aim: 1.1})
	return group{name: "latency", rows: []row{
		compare("median", "ewma's median at 10,000 a second ÷ the relay's", "µs", median, ours, relay, t),
		compare("p99", "The same for the 99th percentile", "µs", p99, ours, relay, t),
	}}
}

func heavyRows() group {
	native := target{AtLeast: 1.5, Aim: 4}
	versusPlain := func(name, what string, j heavyWorkload, plain role, t targets) row {
		return rates(name, what+" ÷ plain Go on all cores", throughputTrial(j.load, ringbusSpec(j.pipeline())), throughputTrial(j.load, baselineSpec(plain)), t)
	}
	return group{name: "heavy", plotted: true, rows: []row{
		versusPlain("option", "option, American, 2,048 steps", options, roleOption, targets{worker.Native: native, worker.CUDA: {AtLeast: 30, Aim: 100}}),
		versusPlain("nearest", "nearest, 50,000 rows of 128", searches, roleNearest, targets{worker.Native: native, worker.CUDA: {AtLeast: 10, Aim: 30}}),
		versusPlain("spectrum", "spectrum, 4,096 samples", spectra, roleSpectrum, nil),
	}}
}

func modelRows() group {
	search := searchModel()
	var batched, single []row
	for _, m := range []struct {
		*model
		what, peer string
		target     target
	}{
		{denseModel("dense", 32, 512, 512, 256, 1), "A dense network of 410,000 weights", "ONNX Runtime", target{AtLeast: 0.7, Aim: 0.9}},
		{sileroModel(), "Silero VAD with 100 keys", "ONNX Runtime", target{AtLeast: 1, Aim: 2}},
		{treesModel(), "300 trees of depth 6", "XGBoost", target{AtLeast: 1.5, Aim: 2.5}},
		{search, "The best 10 of 50,000 rows of 128", "Faiss", target{AtLeast: 0.8, Aim: 1.3}},
	} {
		batched = append(batched, compare(m.name, fmt.Sprintf("%s, by CPU time ÷ %s alone", m.what, m.peer), "records/CPU s",
			perCPUSecond, m.ringbusTrial(inBatches), m.libraryTrial(), targets{worker.Native: m.target}))
		single = append(single, compare(m.name+"-single", fmt.Sprintf("%s, a record a message ÷ a worker that calls %s", m.name, m.peer), "records/CPU s",
			perCPUSecond, m.ringbusTrial(oneAtATime), m.servingTrial(), targets{worker.Native: {AtLeast: 3, Aim: 10}}))
	}
	versusNative := func(name, what string, m *model) row {
		t := m.ringbusTrial(forAGPU)
		r := rates(name, what+" ÷ native on all cores", t, t, targets{worker.CUDA: {AtLeast: 5, Aim: 10}})
		r.versusNative = true
		return r
	}
	rows := slices.Concat(batched, single, []row{
		versusNative("dense-gpu", "A dense network of 10 million weights", denseModel("large", 64, 2048, 2048, 2048, 1024, 1)),
		versusNative("search-gpu", "The best 10 of 50,000 rows of 128", search),
	})
	for i := range rows {
		rows[i].runsModel = true
	}
	return group{name: "models", plotted: true, rows: rows}
}

func gpuRows() group {
	const check = "the GPU check measures this, since the probe is a program of its own"
	return group{name: "rings", rows: []row{
		{name: "ring-trip", measure: "A ring's round trip ÷ that of a kernel that only copies", unit: "µs", measuredBy: check, targets: targets{worker.CUDA: {AtMost: 1.5, Aim: 1.1}}},
		{name: "ring-rate", measure: "A ring's bytes a second ÷ that kernel's", unit: "MB/s", measuredBy: check, targets: targets{worker.CUDA: {AtLeast: 0.7, Aim: 0.95}}},
	}}
}

func keyRows() group {
	versusShort := func(name, measure string, short readings) row {
		long := short
		long.keyBytes = 72
		return rates(name, measure, ewmaPipeline{readings: long}.throughputTrial(), ewmaPipeline{readings: short}.throughputTrial(), nil)
	}
	return group{name: "keys", slow: true, rows: []row{
		versusShort("long-keys", "Keys of 72 bytes ÷ of 4, a record a message", singles),
		versusShort("long-keys-batch", "The same with 100 records a message", batches),
	}}
}

func stageRows() group {
	apart, together := ewmaPipeline{readings: batches, kernels: 2, stages: "first: {}"}, ewmaPipeline{readings: batches, kernels: 2}
	// With one key, one of the first stage's partitions is idle, and a causal merge must hear from it each time.
	merge := func(causal bool) *trial {
		m := ewmaPipeline{readings: readings{keys: 1, records: 1}, kernels: 2, stages: fmt.Sprintf("first: {partitions: 2}, main: {causal: %v}", causal)}
		return latencyTrial(1000, m.averaged, m.spec())
	}
	return group{name: "stages", slow: true, rows: []row{
		rates("boundary", "Two kernels in two stages ÷ in one, 100 records a message", apart.throughputTrial(), together.throughputTrial(), nil),
		compare("merge", "The median through a merge with an idle sender ÷ causal: false", "µs", median, merge(true), merge(false), nil),
	}}
}

// nexmarkEvents returns how many events a query's run has at size 1: about 150 MB of those that it reads.
func nexmarkEvents(q nexmark.Query) float64 {
	if slices.Contains(q.Inputs, generator.Bids) {
		return 1e6
	}
	return 3e6
}

func eventTimeRows(size float64) group {
	d := disordered{keys: batches.keys, held: batches.keys + 1}
	g := group{name: "event-time", plotted: true, rows: []row{
		rates("batch-disorder", "batch with event_time, a tenth out of order ÷ without", d.eventTimeTrial(), d.arrivalTrial(), everywhere(target{AtLeast: 0.75, Aim: 0.9})),
	}}
	for _, q := range nexmark.Queries {
		run := newNexmarkRun(q, nexmarkEvents(q)*size)
		g.rows = append(g.rows, compare("nexmark-"+q.Name, fmt.Sprintf("Nexmark %s, %s, by CPU time ÷ hand-written", q.Name, q.Title), "events/CPU s",
			perCPUSecond, run.liveTrial(run.ringbus()), run.liveTrial(run.byHand()), onCPUs(target{AtLeast: 1.5, Aim: 3})))
	}
	return g
}

func durableRows() group {
	single, batched := ewmaPipeline{readings: singles, durable: true}.throughputTrial(), ewmaPipeline{readings: batches, durable: true}.throughputTrial()
	waiting := throughputTrial(singles.stored, baselineSpec(roleJetStream))
	return group{name: "durable", plotted: true, rows: []row{
		rates("durable-ewma", "Durable ewma ÷ a synchronous JetStream worker", single, waiting, onCPUs(target{AtLeast: 5})),
		rates("durable-batch", "Durable, 100 records a message ÷ that worker, one a message", batched, waiting, onCPUs(target{AtLeast: 5, Aim: 50})),
		rates("durable-pipelined", "Durable ewma ÷ a pipelined JetStream worker", single, throughputTrial(singles.stored, baselineSpec(rolePipelined)), nil),
		rates("durable-batch-same", "Durable, 100 records a message ÷ that worker, the same batches", batched, throughputTrial(batches.stored, baselineSpec(rolePipelined)), nil),
		durableReplyRow(),
	}}
}

func recoveryRows(size float64) group {
	inTime, keys, records := everywhere(target{AtMost: 10}), max(int(1e6*size), 1), int(1e6*size)
	return group{name: "recovery", slow: true, rows: []row{
		compare("failover", "From a kill to a standby's results, with the default lease", "s", seconds, failover(), nil, inTime),
		compare("recovery-keys", fmt.Sprintf("From a start to results, after a kill with %s keys", rounded(float64(keys))), "s",
			seconds, recovery(keys, keys), nil, inTime),
		compare("recovery-age", fmt.Sprintf("The same with 1,000 keys, after %s records ÷ after a tenth of them", rounded(10*float64(records))), "s",
			seconds, recovery(1000, 10*records), recovery(1000, records), everywhere(target{AtMost: 2})),
	}}
}

// growthRows compare Ringbus with itself. A target is the growth that the job needs, with room for caches and noise.
// Most of the usual memory is the program's own, so its targets are well below 10.
func growthRows() group {
	const keys, records = 10_000, 10
	usual := readings{keys: keys, records: records}
	base, g := ewmaPipeline{readings: usual}.throughputTrial(), group{name: "growth"}
	for _, grown := range []struct {
		name, what   string
		means        ewmaPipeline
		time, memory float64
	}{
		{"keys", "100,000 keys ÷ 10,000", ewmaPipeline{readings: readings{keys: 10 * keys, records: records}}, 1.5, 2},
		{"kernels", "10 kernels in a row ÷ one", ewmaPipeline{readings: usual, kernels: 10}, 10, 3},
		{"partitions", "10 partitions ÷ one", ewmaPipeline{readings: readings{keys: keys, records: records, routed: true}}, 2, 5},
		{"records", "100 records a message ÷ 10", ewmaPipeline{readings: readings{keys: keys, records: 10 * records}}, 1, 1.5},
		{"bytes", "records of 640 bytes ÷ 64", ewmaPipeline{readings: readings{keys: keys, records: records, bytes: 640}}, 10, 2},
	} {
		g.rows = append(g.rows, timeAndMemory(grown.name, grown.what, grown.means.throughputTrial(), base, grown.time, grown.memory)...)
	}
	hot := ewmaPipeline{readings: readings{keys: 1, records: records}}.throughputTrial()
	g.rows = append(g.rows, rates("hot-key", "The rate with one key ÷ with 10,000", hot, base, everywhere(target{AtLeast: 0.8})))
	return g
}

// timeAndMemory is the two rows that bound how much more a larger job takes than a base one.
func timeAndMemory(name, what string, larger, base *trial, time, memory float64) []row {
	return []row{
		compare(name+"-time", "CPU time for each record, "+what, "ns", cpuNanos, larger, base, onCPUs(target{AtMost: time})),
		compare(name+"-memory", "Memory, "+what, "MiB", mebibytes, larger, base, onCPUs(target{AtMost: memory})),
	}
}

// eventTimeGrowthRows are the same for event time, where memory may grow in proportion. q3 keeps every person as a key.
// q4 keeps only the open auctions, but holds the stream that is ahead until max_held pauses it.
func eventTimeGrowthRows(size float64) group {
	held := func(messages int) *trial { return disordered{keys: 100, held: messages}.eventTimeTrial() }
	joined := func(events float64) *trial {
		run := newNexmarkRun(nexmark.Queries[0], events*size)
		return run.liveTrial(run.ringbus())
	}
	backfilled := func(events float64) *trial { return newNexmarkRun(nexmark.Queries[1], events*size).backfillTrial() }
	return group{name: "event-time-growth", rows: slices.Concat(
		timeAndMemory("held", "500,000 held records ÷ 50,000", held(5000), held(500), 1.5, 10),
		timeAndMemory("join", fmt.Sprintf("Nexmark q3 with %s keys ÷ a tenth of them", rounded(1e5*size)), joined(5e6), joined(5e5), 1.5, 10),
		timeAndMemory("history", fmt.Sprintf("Nexmark q4 over a stream of %s events ÷ a tenth of them", rounded(2e6*size)), backfilled(2e6), backfilled(2e5), 1.5, 10),
	)}
}

func overloadRows() group {
	t := overload()
	return group{name: "overload", slow: true, once: true, rows: []row{
		{
			name: "overload-rate", measure: "option's rate for a minute at three times its best ÷ that best", unit: "records/s",
			ours: operand{t, rate}, baseline: operand{t, func(s sample) float64 { return s.bestRate }}, targets: onCPUs(target{AtLeast: 0.8}),
		},
		{
			name: "overload-memory", measure: "Its peak memory in the last third of that minute ÷ before", unit: "MiB",
			ours: operand{t, mebibytes}, baseline: operand{t, func(s sample) float64 { return s.earlierMebibytes }}, targets: onCPUs(target{AtMost: 1.1}),
		},
	}}
}
