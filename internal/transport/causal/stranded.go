package causal

import "slices"

// Stranded reports that frames wait for a receiver that is absent.
func (e *Endpoint) Stranded() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.ContainsFunc(e.outs, func(c *outbound) bool { return c.absent() && c.backlog.len() > 0 })
}
