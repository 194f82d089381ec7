package egress

import (
	"context"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/partition/tap"
)

// Tap has the egress fill a set's present taps, from the next origin on. No origin may be in flight.
// The egress uses its reader only while one is, so that needs no lock.
func (e *Egress) Tap(ctx context.Context, taps *tap.Set, instance *executor.Instance) (err error) {
	if e.tap != nil {
		e.tap.Close()
	}
	e.tap, err = tap.Open(ctx, taps, e.Stage, e.Index, instance)
	return err
}

// tapOrigin follows publishOrigin. A tap gets nothing of an origin whose results are discarded, as those of a replay are.
func (e *Egress) tapOrigin() {
	e.tap.Read(e.next, e.Table.ID(e.next).Seq, !e.Table.At(e.next).IsMarker() && !e.Sink.Replaying())
}
