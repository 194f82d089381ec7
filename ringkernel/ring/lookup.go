package ring

import "unsafe"

// Lookup is a read-only map from a [Text] to a row, which is a struct. The pipeline names
// its topic or file under the kernel's tables. Its rows change only between two handler calls.
type Lookup[T any] struct {
	_ [0]*T

	// The go backend fills this in. It returns nil for a key that has no row. On a device it is an offset.
	find func(key Text) unsafe.Pointer
}

// LookupOf returns a lookup with a copy of the given rows, for a test of code that reads one. Kernels cannot call it.
// It panics if a key is longer than [MaxText] bytes.
func LookupOf[T any](rows map[string]T) Lookup[T] {
	byKey := make(map[Text]*T, len(rows))
	for key, row := range rows {
		byKey[TextOf(key)] = &row
	}
	return Lookup[T]{find: func(key Text) unsafe.Pointer { return unsafe.Pointer(byKey[key]) }}
}

// Get returns a copy of a key's row, or the zero row and false if it has none.
func (l Lookup[T]) Get(key Text) (row T, found bool) {
	if l.find != nil {
		if at := l.find(key); at != nil {
			return *(*T)(at), true
		}
	}
	return row, false
}
