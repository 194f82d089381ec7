package snapshot

import (
	"context"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/backend/executor"
)

// Of is now [Capture], or [Empty] for no states.
func Of(g *executor.Graph, states []executor.KernelState) *Snapshot {
	return Capture(g, Checkpoint{Kernels: states})
}

// For is now [Snapshot.Restore] or [Snapshot.Migrate].
func (s *Snapshot) For(g *executor.Graph) ([]executor.KernelState, error) {
	c, err := s.Restore(g)
	return c.Kernels, err
}

// OpenStore is now [Open].
func OpenStore(ctx context.Context, conn *bus.Conn, name string) (*Store, error) {
	return Open(ctx, conn, name, nil)
}

// Put is now [Store.Save].
func (s *Store) Put(ctx context.Context, name string, snap *Snapshot) (Ref, error) {
	return s.put(ctx, name, snap)
}

// Get is now [Store.Load].
func (s *Store) Get(ctx context.Context, ref Ref) (*Snapshot, error) { return s.get(ctx, ref) }

// Names is now [Store.Has], [Store.Latest] or [Store.Prune].
func (s *Store) Names(ctx context.Context, prefix string) ([]string, error) {
	return s.objectNames(ctx, prefix)
}

// Delete is now [Store.Prune].
func (s *Store) Delete(ctx context.Context, name string) error { return s.remove(ctx, name) }
