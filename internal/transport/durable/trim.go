package durable

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/text/quantity"
)

const (
	shortestTidying, longestTidying = 250 * time.Millisecond, time.Minute
	fullTidying                     = 2 * time.Second // the longest for a stream that has a max_bytes

	orphanAge = 10 * time.Minute // of a snapshot that was never finished
)

// tidy trims the stream now and then. Every worker does: they all come to the same result.
func (s *Store) tidy(ctx context.Context) {
	ctx, release := s.guard(ctx)
	defer release()
	period := min(max(s.storage.MaxAge/4, shortestTidying), longestTidying)
	if s.storage.MaxBytes > 0 {
		period = min(period, fullTidying)
	}
	for swept := time.Now(); pause(ctx, period) == nil; {
		err := s.tidyOnce(ctx)
		if err == nil && time.Since(swept) > orphanAge {
			swept, err = time.Now(), s.snapshots.Sweep(ctx, orphanAge)
		}
		if err != nil && ctx.Err() == nil { // if it matters, a partition halts for it
			s.waiting.warn("cannot trim the stream", err)
		}
	}
}

func (s *Store) tidyOnce(ctx context.Context) error {
	s.tidying.Lock()
	defer s.tidying.Unlock()
	info, err := s.trim(ctx)
	if err != nil || !s.closed(info) && !s.Full() || !s.opts.Current() {
		return err
	}
	return s.configure(ctx, info, !s.closed(info) || s.roomy(info.State.Bytes))
}

// makeRoom returns once a batch that the full stream has refused for some time is worth another try.
// Publishers would take whatever room is made, so the stream first stops taking inputs.
func (s *Store) makeRoom(ctx context.Context, refused time.Duration) error {
	if s.opts.Plan == nil || s.storage.MaxBytes == 0 || refused > 2*s.snapshotPeriod()+secondLook {
		return fmt.Errorf("%w: %s has no room for the results of the inputs that it holds. Nothing that it acknowledged is lost; %s, and start the worker again",
			ErrFull, s.described(), fullAdvice)
	}
	s.tidying.Lock()
	defer s.tidying.Unlock()
	info, err := s.trim(ctx)
	switch {
	case err != nil:
		return err
	case s.roomy(info.State.Bytes) && refused < retryPause && !s.closed(info):
		return nil
	}
	if err := s.configure(ctx, info, false); err != nil {
		return err
	}
	return pause(ctx, refused/4+retryPause/10)
}

func (s *Store) described() string {
	if s.storage.MaxBytes == 0 {
		return s.name
	}
	return fmt.Sprintf("%s, with a max_bytes of %s,", s.name, quantity.FormatBytes(s.storage.MaxBytes))
}

// trim removes the messages that are older than max_age and that no partition can need, and returns the stream as it then is.
func (s *Store) trim(ctx context.Context) (*jetstream.StreamInfo, error) {
	info, err := s.describe(ctx)
	if err != nil || !s.overdue(info) {
		return info, err
	}
	needed, err := s.firstNeeded(ctx)
	if err != nil {
		return nil, err
	}
	keep, err := s.firstSince(ctx, info.TimeStamp.Add(-s.storage.MaxAge), info.State.FirstSeq, needed)
	if err != nil || keep <= max(info.State.FirstSeq, 1) { // a purge up to 0 or 1 may be taken for one of everything
		return info, err
	}
	if _, err := ask(ctx, s, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.stream.Purge(ctx, jetstream.WithPurgeSequence(keep))
	}); err != nil {
		return nil, err
	}
	return s.describe(ctx)
}

// overdue reports that a stream holds a message that is older than max_age.
func (s *Store) overdue(info *jetstream.StreamInfo) bool {
	return info.State.Msgs > 0 && info.TimeStamp.Sub(info.State.FirstTime) > s.storage.MaxAge
}

// firstNeeded returns the lowest sequence that a recovery could read. It is zero if a commit is missing.
// It goes by the manifest, so a worker that was frozen through an upgrade knows of the new stages.
func (s *Store) firstNeeded(ctx context.Context) (uint64, error) {
	m, err := s.readManifest(ctx)
	if err != nil || m.Stream != s.streamID() {
		return 0, err
	}
	needed, err := s.firstImportNeeded(ctx)
	if err != nil {
		return 0, err
	}
	for name := range m.Stages {
		heads, err := s.heads(ctx, name, false)
		if err != nil || len(heads) == 0 {
			return 0, err
		}
		for _, h := range heads {
			needed = min(needed, h.seq, h.Base+1)
		}
	}
	return needed, nil
}

// firstSince returns the first sequence from low up to high whose message was stored at a time or later, or else high.
func (s *Store) firstSince(ctx context.Context, t time.Time, low, high uint64) (uint64, error) {
	for low < high {
		middle := low + (high-low)/2
		m, err := s.next(ctx, ">", middle-1)
		switch {
		case err != nil:
			return 0, err
		case m != nil && m.Time.Before(t):
			low = middle + 1
		default:
			high = middle
		}
	}
	return high, nil
}
