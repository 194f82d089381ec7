package saved

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/provision"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/halt"
)

// Options says which pipeline a worker runs, and what it may overlook.
type Options struct {
	Bus  *bus.Conn
	Plan *plan.Plan
	Log  *slog.Logger // nil discards

	AcceptLoss halt.Accepted
}

// Store is a core pipeline's saved state, as one worker uses it. It is safe for concurrent use.
type Store struct {
	*bucket
	opts Options
}

// Open fits what a pipeline has saved to the plan. Whatever would lose state or repeat results is refused before anything is changed.
// Workers may all call it at once, but none of another version may be running.
//
// It declares the object store's subjects optional. If no stage has anything to save, it creates nothing and needs no permission.
func Open(ctx context.Context, opts Options) (*Store, error) {
	b, err := newBucket(opts.Bus, opts.Plan.Name, opts.Log)
	if err != nil {
		return nil, err
	}
	opts.Bus.Optional(b.owns)
	s, needed := &Store{bucket: b, opts: opts}, slices.ContainsFunc(opts.Plan.Stages, Needed)
	ctx, release := b.guard(ctx)
	defer release()
	err = s.open(ctx, needed)
	if _, blocked := errors.AsType[*blockedError](err); blocked {
		return nil, err
	}
	if err := explain(ctx, err); err != nil && (needed || !errors.Is(err, ErrUnavailable)) {
		return nil, err
	}
	return s, nil
}

func (s *Store) open(ctx context.Context, create bool) error {
	info, err := s.bucket.open(ctx, create)
	switch {
	case err != nil || info == nil:
		return err
	case hasManifest(info):
		return ErrDurable
	}
	r, err := s.upgrade(ctx)
	if err != nil {
		return err
	}
	s.removeUnused(ctx, r)
	if provision.UnderReplicated(info.Config) {
		s.upkeep(ctx, func(ctx context.Context) { _, _ = provision.Replicate(ctx, s.js, s.stream()) }) // the next start tries again
	}
	return nil
}

// upgrade stores the record as the plan needs it, and returns it.
func (s *Store) upgrade(ctx context.Context) (*record, error) {
	for {
		stored, revision, err := s.read(ctx)
		if err != nil {
			return nil, err
		}
		if stored.Spent {
			return nil, fmt.Errorf("the pipeline has run with durable: true since it last saved its state, but the object store %s has lost that run's manifest. "+
				"Start it with durable: true once, and stop it with SIGTERM. %s", s.name(), afreshAdvice(s.pipeline))
		}
		if stored.Sealed != nil {
			s.log.Warn("a change to durable was cut short, and is undone; the stream that it made still stores results, so delete it", "stream", names.Stream(s.pipeline))
		}
		next, err := (&upgrader{bucket: s.bucket, opts: s.opts, stored: stored}).run(ctx)
		if err != nil || next.encode() == stored.encode() {
			return next, err
		}
		done, err := s.write(ctx, next, revision)
		if errors.Is(explain(ctx, err), ErrUnavailable) && len(next.Stages) > 0 && !stored.lastSavedAt().IsZero() {
			return nil, &blockedError{cause: causeOf(ctx, err)}
		}
		if done || err != nil {
			return next, err
		}
	}
}
