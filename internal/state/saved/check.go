package saved

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/ringbus/ringbus/internal/state/held"
)

// Check returns the refusal that [Open] would give, and changes nothing. Another version may be running.
// Of its running partitions, which have moved on from what they saved, the state and the held records are left to the caller.
func Check(ctx context.Context, opts Options, running func(stage string, index int) bool) error {
	opts.Log = slog.New(slog.DiscardHandler)
	b, err := newBucket(opts.Bus, opts.Plan.Name, opts.Log)
	if err != nil {
		return err
	}
	opts.Bus.Optional(b.owns)
	ctx, release := b.guard(ctx)
	defer release()
	err = explain(ctx, b.check(ctx, opts, running))
	if errors.Is(err, ErrUnavailable) && !slices.ContainsFunc(opts.Plan.Stages, Needed) {
		return nil
	}
	return err
}

func (b *bucket) check(ctx context.Context, opts Options, running func(stage string, index int) bool) error {
	if info, err := b.open(ctx, false); info == nil || hasManifest(info) {
		return err
	}
	stored, _, err := b.read(ctx)
	if err != nil {
		return err
	}
	for name, s := range stored.Stages {
		for index := range s.Partitions {
			if p := &s.Partitions[index]; running(name, index) {
				p.Snapshot, p.Backlog, p.Held = nil, nil, held.Summary{}
			}
		}
	}
	_, err = (&upgrader{bucket: b, opts: opts, stored: stored}).run(ctx)
	return err
}
