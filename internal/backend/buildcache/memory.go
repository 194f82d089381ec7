package buildcache

import (
	"slices"
	"sync"
)

// memory is a least-recently-used cache of entries.
type memory struct {
	maxBytes int64

	mu      sync.Mutex
	entries []memoryEntry // the latest last
	bytes   int64
}

type memoryEntry struct {
	name string
	data []byte
}

func (m *memory) get(name string) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	data := m.remove(name)
	m.add(name, data)
	return data
}

func (m *memory) put(name string, data []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.remove(name)
	m.add(name, data)
	for m.bytes > m.maxBytes {
		m.remove(m.entries[0].name)
	}
}

func (m *memory) add(name string, data []byte) {
	if size := int64(len(data)); size > 0 && size <= m.maxBytes {
		m.entries, m.bytes = append(m.entries, memoryEntry{name, data}), m.bytes+size
	}
}

func (m *memory) remove(name string) (data []byte) {
	if i := slices.IndexFunc(m.entries, func(h memoryEntry) bool { return h.name == name }); i >= 0 {
		data = m.entries[i].data
		m.entries, m.bytes = slices.Delete(m.entries, i, i+1), m.bytes-int64(len(data))
	}
	return data
}

func (m *memory) size() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.bytes
}

func (m *memory) clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries, m.bytes = nil, 0
}
