package ingress

import "github.com/ringbus/ringbus/ringkernel/ring"

// Progress returns the time by which keys have expired, and the number of records held for sorting. A mailbox's command may call it.
func (g *Ingress) Progress() (now ring.Time, held int) {
	if now = g.time.Now(); g.sorting != nil {
		records, _ := g.sorting.Held()
		return now, int(records)
	}
	if !g.Mailbox.Paused() { // with no input and no tick, nothing else moves the time on
		now = max(now, g.Source.Now())
	}
	return now, 0
}
