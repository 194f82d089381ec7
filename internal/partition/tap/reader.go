package tap

import (
	"context"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
)

// Reader gives one executor's records to some taps. Its methods come between an Outlet.Take and its Release:
// Begin, then Read for each origin, and then End.
type Reader struct {
	rings  *executor.Tap
	routes [][]*route // by ring
	taps   []*Tap
	inputs []*line // those that have had a part of the origin in hand
}

// route takes one ring's records to the line of one tap.
type route struct {
	point
	line *line
}

// Open returns a reader for those of a set's taps that a partition has records for, or nil if there are none.
// It has the rules of [executor.Instance.Tap].
func Open(ctx context.Context, set *Set, stage *plan.Stage, partition int, instance *executor.Instance) (*Reader, error) {
	r := &Reader{routes: make([][]*route, len(stage.Graph.Rings))}
	var rings []int
	for _, t := range set.all() {
		l := newLine(t, stage.Name, partition)
		for _, p := range stage.Taps {
			if p.Topic == t.Topic && (partition == 0 || !p.Broadcast) {
				r.routes[p.Ring], rings, r.taps = append(r.routes[p.Ring], &route{newPoint(p), l}), append(rings, p.Ring), append(r.taps, t)
			}
		}
	}
	if len(rings) == 0 {
		return nil, nil
	}
	var err error
	if r.rings, err = instance.Tap(ctx, slices.Compact(slices.Sorted(slices.Values(rings)))); err != nil {
		return nil, err
	}
	return r, nil
}

// Begin finds the records of the origins that the outlet has taken.
func (r *Reader) Begin() { r.rings.Take() }

// Read passes over an origin's records, and shows them if shown is set. seq is its entry in a durable log, or 0.
func (r *Reader) Read(origin uint32, seq uint64, shown bool) {
	for record := r.rings.Next(origin); record != nil; record = r.rings.Next(origin) {
		for _, to := range r.routes[record.Ring] {
			if shown {
				r.show(to, record, seq)
			}
		}
	}
	for _, l := range r.inputs {
		l.send()
	}
	r.inputs = r.inputs[:0]
}

// show sends a kernel's record. That of an input may have more fields in other rings, so its line stays open.
func (r *Reader) show(to *route, record *executor.Result, seq uint64) {
	l := to.line
	if !slices.Contains(r.inputs, l) {
		l.begin(&to.point, record, seq)
		if to.Kernel == "" {
			r.inputs = append(r.inputs, l)
		}
	}
	if l.addFields(&to.point, record.Record); to.Kernel != "" {
		l.send()
	}
}

// End frees the records. Once all its taps have ended, it closes the reader and returns false.
func (r *Reader) End() (open bool) {
	if open = slices.ContainsFunc(r.taps, func(t *Tap) bool { return !t.ended.Load() }); open {
		r.rings.Release()
	} else {
		r.Close()
	}
	return open
}

// Close has the rules of [executor.Tap.Close].
func (r *Reader) Close() { r.rings.Close() }
