package snapshot

import (
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// EncodeKey returns a snapshot of one kernel that has only one key, or none if its entry is nil or dead by now.
func EncodeKey(k *executor.Kernel, key []byte, entry Entry, now ring.Time) ([]byte, error) {
	alone := Kernel{Name: k.Name, Layout: layoutOf(k.Def.State), MaxKeys: 1, TTL: k.TTL}
	if alone.setLimit(); entry != nil && entry.Expires() > now {
		copy(alone.Add(key, entry.Expires()).State(), entry.State())
	}
	return (&Snapshot{Now: now, Kernels: []Kernel{alone}}).encode()
}

// DecodeKey reads what [EncodeKey] returns.
func DecodeKey(data []byte) (*Snapshot, error) { return decode(data) }
