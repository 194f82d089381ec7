package snapshot

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Sweep removes what is left of each save or removal that did not finish, once it is older than
// a span on the server's clock. A save that has been under way for longer fails.
func (s *Store) Sweep(ctx context.Context, olderThan time.Duration) error {
	if err := s.sweep(ctx, olderThan); err != nil {
		return fmt.Errorf("cannot sweep the object store %s: %w", s.name, err)
	}
	return nil
}

func (s *Store) sweep(ctx context.Context, olderThan time.Duration) error {
	info, err := s.list(ctx, s.chunkSubject("")) // before the claims, since a claim precedes its chunks
	if err != nil {
		return err
	}
	orphans, cutoff := info.State.Subjects, info.TimeStamp.Add(-olderThan)
	// A claim that is completed meanwhile moves to the stream's end, so this pass still comes to it.
	// The second pass is for a server that was stopping during the first, and so found nothing.
	for range 2 {
		if err := s.expireClaims(ctx, orphans, cutoff); err != nil || len(orphans) == 0 {
			return err
		}
	}
	for subject := range orphans {
		first, err := s.next(ctx, subject, 1)
		if first != nil && first.Time.Before(cutoff) {
			err = s.purge(ctx, subject, 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// expireClaims removes the claims that are too old, and takes the chunks of all other objects out of orphans.
func (s *Store) expireClaims(ctx context.Context, orphans map[string]uint64, cutoff time.Time) error {
	for from := uint64(1); ; {
		m, err := s.next(ctx, s.metaPrefix()+">", from)
		if m == nil {
			return err
		}
		from = m.Sequence + 1
		var o jetstream.ObjectInfo
		if json.Unmarshal(m.Data, &o) != nil || !o.Deleted || !m.Time.Before(cutoff) {
			delete(orphans, s.chunkSubject(o.NUID))
		} else if err := s.purge(ctx, m.Subject, from); err != nil {
			return err
		}
	}
}
