package bench

import (
	"cmp"
	"context"
	"slices"

	"github.com/ringbus/ringbus/internal/worker"
)

// group is rows whose trials take turns.
type group struct {
	name string
	rows []row
	slow bool // it runs on the first backend only
	once bool // it has one round, however many are asked for
}

// row compares a figure of Ringbus with that of a baseline.
type row struct {
	name, measure  string
	unit           string
	ours, baseline side // with no baseline, the target bounds the figure itself
	targets        targets
	plotted        bool
	elsewhere      string // what measures it, if not this program
}

type targets map[worker.Backend]Target

// side is where one of a row's figures comes from.
type side struct {
	trial  *trial
	figure func(sample) float64
}

// trial is one worker under one load.
type trial struct {
	name    string
	ringbus bool // it runs once on each backend
	run     func(context.Context, *turn) (sample, error)
}

// sample is what one turn measured. A figure that it did not is zero.
type sample struct {
	rate        float64 // records a second
	cpuSeconds  float64 // for each record, of the worker and its executors
	mebibytes   float64 // resident, of the same
	median, p99 float64 // microseconds
	seconds     float64

	bestRate, earlierMebibytes float64 // before an overload, and in the middle of it
	note                       string
}

// entrant is a trial on a backend, with what its turns gave.
type entrant struct {
	trial   *trial
	backend worker.Backend
	samples []sample
	err     error
}

type entrants []*entrant

// enter returns the entrant of a trial, and adds it if it is new.
func (all *entrants) enter(t *trial, on worker.Backend) *entrant {
	if t == nil {
		return &entrant{}
	}
	if !t.ringbus {
		on = ""
	}
	if i := slices.IndexFunc(*all, func(e *entrant) bool { return e.trial == t && e.backend == on }); i >= 0 {
		return (*all)[i]
	}
	*all = append(*all, &entrant{trial: t, backend: on})
	return (*all)[len(*all)-1]
}

// pairing is a row on a backend. Its entrants are nil if it cannot be measured.
type pairing struct {
	row
	on             backend
	ours, baseline *entrant
}

func (g group) measure(ctx context.Context, a *arena, backends []backend) (results []Result) {
	pairings, all := g.pair(backends)
	rounds := a.opts.Rounds
	if g.once {
		rounds = 1
	}
	for round := 1; round <= rounds && len(all) > 0 && ctx.Err() == nil; round++ {
		a.opts.Log.Info("measuring", "group", g.name, "round", round, "of", rounds)
		for _, e := range all {
			if e.err == nil && ctx.Err() == nil {
				var s sample
				s, e.err = a.give(ctx, e.trial, e.backend)
				e.samples = append(e.samples, s)
			}
		}
	}
	if ctx.Err() != nil { // some may have had no turn
		return nil
	}
	for _, p := range pairings {
		results = append(results, p.result())
	}
	return results
}

// pair leaves out what cannot be measured here, unless it has a target.
func (g group) pair(backends []backend) (pairings []pairing, all entrants) {
	if g.slow {
		first := max(slices.IndexFunc(backends, func(b backend) bool { return b.missing == nil }), 0)
		backends = backends[first : first+1]
	}
	for _, r := range g.rows {
		for _, b := range backends {
			if b.missing == nil && r.elsewhere == "" {
				baseline := all.enter(r.baseline.trial, b.name)
				pairings = append(pairings, pairing{r, b, all.enter(r.ours.trial, b.name), baseline})
			} else if _, targeted := r.targets[b.name]; targeted {
				pairings = append(pairings, pairing{row: r, on: b})
			}
		}
	}
	return pairings, all
}

func (p pairing) result() Result {
	r := Result{Row: p.name, Backend: p.on.name, Measure: p.measure, Unit: p.unit, Target: p.targets[p.on.name], Verdict: notMeasured, plotted: p.plotted}
	if p.ours == nil {
		if r.Note = p.elsewhere; r.Note == "" {
			r.Note = p.on.missing.Error()
		}
		return r
	}
	if err := cmp.Or(p.ours.err, p.baseline.err); err != nil {
		r.Verdict, r.Note = failed, err.Error()
		return r
	}
	ours := figures(p.ours.samples, p.row.ours.figure)
	if slices.Contains(ours, 0) {
		r.Note = "CPU time and memory are measured on Linux only"
		return r
	}
	r.Ringbus, r.Note = standingOf(ours, p.ours.samples), p.ours.samples[0].note
	judged := r.Ringbus.Spread
	if p.baseline.trial != nil {
		theirs := figures(p.baseline.samples, p.row.baseline.figure)
		ratios := make([]float64, len(ours))
		for round := range ratios {
			ratios[round] = ours[round] / theirs[round]
		}
		r.Baseline, r.Ratio = standingOf(theirs, p.baseline.samples), spreadOf(ratios)
		judged = r.Ratio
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

func standingOf(values []float64, samples []sample) Standing {
	return Standing{Spread: spreadOf(values), CPUNanos: spreadOf(figures(samples, cpuNanos)).Median}
}

func spreadOf(values []float64) Spread {
	sorted, last := slices.Sorted(slices.Values(values)), len(values)-1
	return Spread{Median: (sorted[last/2] + sorted[(last+1)/2]) / 2, Min: sorted[0], Max: sorted[last]}
}
