package durable

import (
	"context"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// ImportFrom runs an input's importer on a reader that the test has opened, and so may have let fail already.
func (s *Store) ImportFrom(ctx context.Context, in *plan.Input, source *stream.Reader) (err error) {
	im := &importer{imports: s.imports, in: in, source: source, checkLease: noLease}
	if im.stored, err = s.reader.importCommit(ctx, in.Topic, true); err != nil {
		return err
	}
	return im.follow(ctx)
}
