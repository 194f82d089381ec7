package bench

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/worker"
)

// group is a set of rows that are measured together, so that they can share a trial.
type group struct {
	name    string
	rows    []row
	slow    bool // it runs on the first backend only
	once    bool // it has one round, however many are asked for
	plotted bool // its rows compare speeds with those of other workers
}

// row compares a figure of Ringbus with that of a baseline.
type row struct {
	name, measure  string
	unit           string
	ours, baseline operand // with no baseline, the target bounds the figure itself
	targets        targets
	versusNative   bool   // the baseline is Ringbus on the native backend, whichever is measured
	runsModel      bool   // it leaves out the go backend, which interprets models and is chosen for one only if there is no compiler
	measuredBy     string // says what measures it, if this program does not
}

type targets map[worker.Backend]target

// operand is one side of a row's ratio: a trial, and which of its figures to take.
type operand struct {
	trial  *trial
	figure func(sample) float64
}

// sample is what one turn measured. Any other figure is zero.
type sample struct {
	rate        float64 // records a second
	cpuSeconds  float64 // for each record, of the worker and its executors
	mebibytes   float64 // resident, of the same
	median, p99 float64 // microseconds
	seconds     float64

	earlierSeconds float64 // for a smaller job in the same turn

	bestRate, earlierMebibytes float64 // before an overload, and in the middle of it
	note                       string
}

// series is the samples of one trial on one backend, one for each round.
type series struct {
	trial   *trial
	backend worker.Backend
	samples []sample
	err     error
}

type seriesSet []*series

// get returns the series of a trial, and adds it if it is new.
func (all *seriesSet) get(t *trial, on worker.Backend) *series {
	if t == nil {
		return &series{}
	}
	if t.spec.Role != roleRingbus { // a baseline runs once for all backends
		on = ""
	}
	if i := slices.IndexFunc(*all, func(s *series) bool { return s.trial == t && s.backend == on }); i >= 0 {
		return (*all)[i]
	}
	*all = append(*all, &series{trial: t, backend: on})
	return (*all)[len(*all)-1]
}

// baselineOf returns the series that a row is compared with on a backend.
func (all *seriesSet) baselineOf(r row, on worker.Backend) *series {
	if !r.versusNative {
		return all.get(r.baseline.trial, on)
	}
	baseline := all.get(r.baseline.trial, worker.Native)
	if _, err := native.FindCompiler(); err != nil {
		baseline.err = unavailableError(err.Error())
	}
	return baseline
}

// comparison is a row on a backend. Its series are nil if it cannot be measured.
type comparison struct {
	row
	on             backend
	ours, baseline *series
}

func (g group) measure(ctx context.Context, bed *testbed, backends []backend) (results []result) {
	comparisons, all := g.comparisons(backends)
	rounds := bed.opts.Rounds
	if g.once {
		rounds = 1
	}
	for round := 1; round <= rounds && len(all) > 0 && ctx.Err() == nil; round++ {
		bed.opts.Log.Info("measuring", "group", g.name, "round", round, "of", rounds)
		for _, e := range all {
			if e.err == nil && ctx.Err() == nil {
				var s sample
				s, e.err = bed.runTurn(ctx, e.trial, e.backend)
				e.samples = append(e.samples, s)
			}
		}
	}
	if ctx.Err() != nil { // some may have had no turn
		return nil
	}
	for _, p := range comparisons {
		results = append(results, p.result(g.plotted))
	}
	return results
}

var errInterpreted = errors.New("the go backend interprets models; measure native or cuda")

// comparisons pairs each row with each backend. It leaves out what cannot be measured here, unless that has a target
// or its backend is the only one.
func (g group) comparisons(backends []backend) (comparisons []comparison, all seriesSet) {
	if g.slow {
		first := max(slices.IndexFunc(backends, func(b backend) bool { return b.missing == nil }), 0)
		backends = backends[first : first+1]
	}
	for _, r := range g.rows {
		for _, b := range backends {
			if r.runsModel && b.name == worker.Go {
				b.missing = errInterpreted
			}
			if b.missing == nil && r.measuredBy == "" {
				baseline := all.baselineOf(r, b.name)
				comparisons = append(comparisons, comparison{r, b, all.get(r.ours.trial, b.name), baseline})
			} else if _, targeted := r.targets[b.name]; targeted || len(backends) == 1 {
				comparisons = append(comparisons, comparison{row: r, on: b})
			}
		}
	}
	return comparisons, all
}

func (p comparison) result(plotted bool) result {
	r := result{Row: p.name, Backend: p.on.name, Measure: p.measure, Unit: p.unit, Target: p.targets[p.on.name], Verdict: notMeasured, plotted: plotted}
	if p.ours == nil {
		if r.Note = p.measuredBy; r.Note == "" {
			r.Note = p.on.missing.Error()
		}
		return r
	}
	for _, err := range []error{p.ours.err, p.baseline.err} {
		if err != nil && !isUnavailable(err) {
			r.Verdict, r.Note = failed, err.Error()
			return r
		}
	}
	if p.ours.err != nil {
		r.Note = p.ours.err.Error()
		return r
	}
	ours := figures(p.ours.samples, p.row.ours.figure)
	if slices.Contains(ours, 0) {
		r.Note = "CPU time and memory are measured on Linux only"
		return r
	}
	r.Ringbus, r.Note = summarise(ours, p.ours.samples), p.ours.samples[0].note
	if p.baseline.err != nil {
		r.Note = p.baseline.err.Error()
		return r
	}
	judged := r.Ringbus.spread
	if p.baseline.trial != nil {
		theirs := figures(p.baseline.samples, p.row.baseline.figure)
		ratios := make([]float64, len(ours))
		for round := range ratios {
			ratios[round] = ours[round] / theirs[round]
		}
		r.Baseline, r.Ratio = summarise(theirs, p.baseline.samples), spreadOf(ratios)
		judged, r.Note = r.Ratio, cmp.Or(r.Note, p.baseline.samples[0].note)
	}
	r.Verdict = r.Target.judge(judged.Median)
	return r
}

func figures(samples []sample, figure func(sample) float64) (values []float64) {
	for _, s := range samples {
		values = append(values, figure(s))
	}
	return values
}

func summarise(values []float64, samples []sample) workerFigure {
	return workerFigure{spread: spreadOf(values), CPUNanos: spreadOf(figures(samples, cpuNanos)).Median}
}

func spreadOf(values []float64) spread {
	sorted, last := slices.Sorted(slices.Values(values)), len(values)-1
	return spread{Median: (sorted[last/2] + sorted[(last+1)/2]) / 2, Min: sorted[0], Max: sorted[last]}
}
