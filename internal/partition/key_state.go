package partition

import (
	"context"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// KeyState is one key's state in a running partition.
type KeyState struct {
	Snapshot []byte    // of [snapshot.EncodeKey]
	Now      ring.Time // the partition's time
	Held     int       // the records that it holds for sorting
}

// KeyState reads one key between two deliveries. Input waits while the records in flight finish and one entry is copied.
func (r *Runner) KeyState(ctx context.Context, kernel string, key []byte) (KeyState, error) {
	var (
		s     KeyState
		k     *executor.Kernel
		entry []byte
	)
	err := r.mailbox.Do(ctx, func(ctx context.Context) (err error) {
		run := r.current.Load()
		s.Now, s.Held = run.ingress.Progress()
		k, entry, err = run.executor.FindKey(ctx, kernel, key)
		return err
	})
	if err != nil { // the command may still run, so nothing that it sets is read
		return KeyState{}, err
	}
	s.Snapshot, err = snapshot.EncodeKey(k, key, entry, s.Now)
	return s, err
}
