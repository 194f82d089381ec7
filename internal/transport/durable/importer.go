package durable

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

const (
	// A position that moves with nothing to copy is stored at most this often, and when the importer stops.
	idleBookmarks = time.Second
	lastWordLimit = 500 * time.Millisecond
)

// importer copies one input from a user's stream into the log.
//
// Copies are stored only in a batch that ends in a bookmark, guarded by the one before it. So of two
// importers that go on from one bookmark, only one stores anything, and the other starts again from that.
type importer struct {
	store    *Store
	in       *plan.Input
	hold     func(context.Context) error
	loadOnly bool // it ends once the last_per_subject has been imported

	feed    *stream.Feed
	stored  bookmark
	wrote   time.Time
	copies  batch // of all that the feed has passed beyond stored
	letters throttle

	measured   time.Time // when the log last had room
	unmeasured int64     // bytes written since
}

func (im *importer) run(ctx context.Context) error {
	im.letters.log = im.store.log.With("topic", im.in.Topic)
	for {
		err := im.resume(ctx)
		if err == nil || ctx.Err() != nil {
			return err
		}
		// What a worker that was frozen takes for a loss, its successor may have copied in time.
		latest, readErr := im.store.bookmark(ctx, im.in.Topic, false)
		if !errors.Is(err, ErrSuperseded) && (readErr != nil || latest.seq <= im.stored.seq) {
			return asLoss(err)
		}
		if err := pause(ctx, retryPause); err != nil {
			return err
		}
	}
}

func asLoss(err error) error {
	if _, ok := errors.AsType[*stream.LossError](err); ok || errors.Is(err, streamreader.ErrRecreated) || errors.Is(err, streamreader.ErrRewound) {
		return fmt.Errorf("%w: %w", ErrLoss, err)
	}
	return err
}

// resume copies on from the latest bookmark.
func (im *importer) resume(ctx context.Context) error {
	s := im.store
	latest, err := s.bookmark(ctx, im.in.Topic, true)
	if err != nil {
		return err
	}
	switch im.stored = latest; {
	case latest.seq == 0:
		return s.bookmarkGone(im.in.Topic)
	case im.loadOnly && im.loaded():
		return nil
	}
	if err := im.hold(ctx); err != nil {
		return err
	}
	if im.feed, err = stream.Open(ctx, s.bus, s.feedOptions(im.in, latest.Position)); err != nil {
		return err
	}
	defer im.feed.Close()
	im.copies.reset()
	if err = im.follow(ctx); ctx.Err() != nil && im.copies.len() == 0 && im.feed.Moved(im.stored.Position) && s.bus.Connected() {
		brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWordLimit)
		defer cancel()
		_ = im.flush(brief) // the stored position is only a little older
	}
	return err
}

func (im *importer) loaded() bool {
	return im.stored.Position.Stream == im.in.Stream && !im.stored.Position.Loading
}

func (im *importer) follow(ctx context.Context) error {
	ticker := time.NewTicker(idleBookmarks / 4)
	defer ticker.Stop()
	for {
		failed := im.feed.Err() != nil // before the Take, which then leaves nothing behind
		for _, m := range im.feed.Take() {
			if err := im.add(ctx, m); err != nil {
				return err
			}
		}
		if im.due() {
			if err := im.flush(ctx); err != nil {
				return err
			}
		}
		switch {
		case failed:
			return im.feed.Err()
		case im.loadOnly && im.loaded():
			return nil
		}
		select {
		case <-im.feed.Ready():
		case <-ticker.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (im *importer) add(ctx context.Context, m streamreader.Message) error {
	if s := im.store; m.Msg != nil {
		stored, dead := partition.Copy(s.opts.Plan, partition.ImportPrefix(s.pipeline, im.in.Topic), m.Msg, s.maxPayload())
		if dead {
			im.letters.warn("dead letter", fmt.Errorf("message %d of the stream %s is too large to copy", m.Seq, im.in.Stream))
		}
		if im.copies.len() > 0 && !s.fits(im.copies.len()+1, im.copies.bytes()+len(stored.Subject)+partition.PayloadBytes(&stored)) {
			if err := im.flush(ctx); err != nil {
				return err
			}
		}
		im.copies.add(&stored)
	}
	im.feed.Pass(m)
	return nil
}

func (im *importer) due() bool {
	switch {
	case im.copies.len() > 0:
		return true
	case im.loadOnly:
		return !im.feed.Position().Loading
	}
	return im.stale() || time.Since(im.wrote) >= idleBookmarks && im.feed.Moved(im.stored.Position)
}

// stale reports that the bookmark should be stored again, since nothing after it can be trimmed.
func (im *importer) stale() bool { return time.Since(im.wrote) > im.store.storage.MaxAge/4 }

func (im *importer) flush(ctx context.Context) error {
	if err := im.awaitRoom(ctx); err != nil {
		return err
	}
	if err := im.write(ctx, &im.copies, im.feed.Position()); err != nil {
		return err
	}
	im.copies.reset()
	return nil
}

func (im *importer) write(ctx context.Context, copies *batch, to stream.Position) error {
	if err := im.hold(ctx); err != nil {
		return err
	}
	im.wrote = time.Now()
	return im.store.moveBookmark(ctx, im.in.Topic, &im.stored, copies, to)
}

// awaitRoom leaves the last quarter of max_bytes to results. The user's stream holds the rest meanwhile.
func (im *importer) awaitRoom(ctx context.Context) error {
	s := im.store
	if s.storage.MaxBytes == 0 || im.copies.len() == 0 {
		return nil
	}
	im.unmeasured += int64(im.copies.bytes() + im.copies.len()*batchHeaderBytes)
	for im.unmeasured > s.storage.MaxBytes/32 || time.Since(im.measured) > idleBookmarks {
		info, err := s.describe(ctx)
		switch {
		case err != nil:
			return err
		case s.roomy(info.State.Bytes):
			im.measured, im.unmeasured = time.Now(), 0
			return nil
		case im.loadOnly:
			return fmt.Errorf("%w: %s has no room for the last_per_subject of topic %s; raise storage.max_bytes", ErrFull, s.described(), im.in.Topic)
		case im.stale():
			if err := im.write(ctx, &batch{}, im.stored.Position); err != nil {
				return err
			}
		}
		s.waiting.warn("topic "+im.in.Topic+" is not read until the log has been trimmed; "+fullAdvice, ErrFull)
		if err := pause(ctx, shortestTidying); err != nil {
			return err
		}
	}
	return nil
}
