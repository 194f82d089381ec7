//go:build amd64 || arm64

package lookup

import "unsafe"

// prefetch starts to load the cache lines of two addresses, and does not wait. Go itself has no such operation.
//
//go:noescape
func prefetch(a, b unsafe.Pointer)
