package durable

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

// lossDetector finds out whether the stream has lost messages that a partition needs.
// A consumer passes over missing messages without a word, so it is asked whenever a base moves on.
type lossDetector struct {
	api      *client
	reader   *logReader
	streamID string

	// The list of deleted messages can be long, so it is fetched again only when deleted or firstSeq has changed.
	mu             sync.Mutex
	deleted        int
	firstSeq       uint64
	highestDeleted uint64
}

// check returns the stream, with an ErrLoss unless that holds every message above a commit's base.
func (d *lossDetector) check(ctx context.Context, c *storedCommit) (*jetstream.StreamInfo, error) {
	info, err := d.reader.describe(ctx)
	if err != nil {
		return nil, err
	}
	gap, err := d.highestGap(ctx, info)
	switch first, name := info.State.FirstSeq, d.reader.stream; {
	case err != nil:
		return nil, err
	case idOf(info) != d.streamID:
		return info, streamLost(name)
	case first > c.Base+1:
		return info, lost(fmt.Sprintf("messages %d to %d of stream %s were purged or have expired, and %s needs those of them that were its inputs", c.Base+1, first-1, name, c.Partition),
			"it goes on without them")
	case gap > max(c.Base, c.AcceptedLoss):
		return info, lost(fmt.Sprintf("message %d of stream %s was deleted, and %s cannot tell whether it was one of its inputs", gap, name, c.Partition), "it goes on without it")
	}
	return info, nil
}

// highestGap returns the highest sequence that was deleted from the middle of the stream, or zero.
func (d *lossDetector) highestGap(ctx context.Context, info *jetstream.StreamInfo) (uint64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if info.State.NumDeleted == 0 {
		return 0, nil
	}
	if info.State.NumDeleted != d.deleted || info.State.FirstSeq != d.firstSeq {
		details, err := jsapi.Do(ctx, d.api.retry, func(ctx context.Context) (*jetstream.StreamInfo, error) {
			stream, err := d.api.Stream(ctx, d.reader.stream) // a handle of its own, since Info writes to its receiver
			if err != nil {
				return nil, err
			}
			return stream.Info(ctx, jetstream.WithDeletedDetails(true))
		})
		if err != nil {
			return 0, asStreamLoss(d.reader.stream, err)
		}
		d.deleted, d.firstSeq, d.highestDeleted = details.State.NumDeleted, details.State.FirstSeq, slices.Max(append(details.State.Deleted, 0))
	}
	return d.highestDeleted, nil
}
