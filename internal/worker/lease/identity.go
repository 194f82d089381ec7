package lease

import (
	"context"

	"github.com/ringbus/ringbus/internal/worker/lifecycle"
)

// Table identifies the table that the latest renewal wrote. Leases exclude only the workers that write the same one.
// A table that was lost and made anew has another identity. It is zero without JetStream, and before the first renewal.
func (m *Manager) Table() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stored.Epoch
}

// AwaitTable returns once the first renewal has succeeded, or with the error that [Manager.Failed] would give.
func (m *Manager) AwaitTable(ctx context.Context) error {
	for current := m.validity.Load(); m.shared && m.Table() == 0; current = m.validity.Load() {
		select {
		case <-current.renewed:
		case err := <-m.failed:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// ConfirmTable returns once a renewal that began after the call has succeeded, so that [Manager.Table] is current.
func (m *Manager) ConfirmTable(ctx context.Context) error {
	for range 2 { // the first may have begun already
		if err := m.renewOnce(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Abandon ends every lease with [ErrLost], takes no more, and reports a cause on [Manager.Failed].
// So the partitions stop without a drain, and neither publish nor store anything further.
func (m *Manager) Abandon(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leaving = true
	for p := range m.held {
		m.revoke(p)
	}
	lifecycle.Signal(m.renewNow)
	m.fail(cause)
}

// fail keeps the first cause.
func (m *Manager) fail(cause error) {
	select {
	case m.failed <- cause:
	default:
	}
}
