//go:build !amd64 && !arm64

package lookup

import "unsafe"

func prefetch(_, _ unsafe.Pointer) {}
