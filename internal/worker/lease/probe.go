package lease

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

// findLeases reports whether the worker is to lease its partitions. That is decided once: a later refusal is a failure.
func (r *renewer) findLeases(ctx context.Context) (bool, error) {
	if !r.opts.Optional {
		return r.probe(ctx)
	}
	var leasing atomic.Bool
	r.opts.Bus.Optional(func(subject string) bool { return !leasing.Load() && r.needs(subject) })
	found, err := r.probe(ctx)
	leasing.Store(found)
	if refusal, ok := errors.AsType[*bus.RefusedError](err); ok {
		r.denied, err = refusal, nil
	}
	return found, err
}

// probe reports whether there is JetStream. It waits for one that is starting.
func (r *renewer) probe(ctx context.Context) (bool, error) {
	found := false
	// A lone server without JetStream is not asked, so a worker there needs no permission for it.
	for found || r.store.js.Conn().ConnectedClusterName() != "" || r.store.mustHaveJetStream() {
		err := r.request(ctx, func(ctx context.Context) error {
			if _, err := r.store.js.AccountInfo(ctx); err != nil || !r.opts.Optional {
				return err
			}
			found = true
			return r.store.tryAccess(ctx)
		})
		switch {
		case err == nil:
			r.failingSince, r.warned = time.Time{}, false
			return true, nil
		case ctx.Err() != nil:
			return false, ctx.Err()
		case !found && r.store.meansNoJetStream(err):
			return false, nil
		}
		if err := r.onFailure(err); err != nil {
			return false, err
		}
		_ = jsapi.Sleep(ctx, r.period()) // if ctx has ended, the next request says so
	}
	return false, ctx.Err()
}

// tryAccess makes the requests of a renewal, to find a missing permission. Its write expects a revision that no table has.
func (s *store) tryAccess(ctx context.Context) error {
	if _, err := s.read(ctx); err != nil {
		return err
	}
	if _, err := s.kv.Update(ctx, tableKey, nil, math.MaxInt64); jsapi.Code(err) == 0 {
		return err
	}
	return nil
}
