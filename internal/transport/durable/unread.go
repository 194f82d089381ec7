package durable

import "context"

// Unread asks the server how many entries the partition has yet to read. Lag is free, but moves only as they are read.
func (j *Journal) Unread(ctx context.Context) (uint64, error) {
	return j.store.count(ctx, j.filters, j.handed.Load())
}
