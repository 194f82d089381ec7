package ingress

// pushUpdate is pushRecord for an input that feeds lookups. Every partition pushes every update, so all but
// one leave its origin blank: it then changes the lookups as usual, and makes no dead letter if it fails.
func (g *Ingress) pushUpdate(first bool) {
	r := &g.reader
	o, rings, lookups := g.Table.At(g.Inlet.Origin()), r.in.Rings, r.in.Lookup
	for i, ring := range rings {
		r.in.slots[i] = g.Inlet.Record(ring)
		clear(r.in.slots[i])
		if r.deletes {
			r.in.slots[i][lookups.Targets[i].Row.Size] = 1
		}
	}
	r.next(o)
	counts, refused := !o.Blank && !g.delivery.Repeated, o.Failure != nil
	if g.replay.skip != nil && !refused {
		o.Failure = g.replay.skip
	}
	if o.Blank || o.Failure != nil {
		rings = nil
	}
	switch {
	case refused && r.whole:
		o.Blank = !lookups.ReportsBadKeys(g.Index)
	case g.replay.skip == nil || refused:
		o.Blank = !lookups.Reports(g.Index, o.Envelope, o.Record, refused)
	}
	if o.Blank = o.Blank || !counts; counts && g.Index == 0 && !g.replay.counted {
		g.in++
	}
	if first {
		g.pushedBytes += int64(o.Msg.Size())
	}
	g.Table.SetTiming(g.Inlet.Origin(), g.timing)
	g.Inlet.Push(r.key, r.stamp, g.time.Now(), rings...)
	g.work += len(o.Record) + recordWork
}
