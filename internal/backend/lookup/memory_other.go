//go:build !linux

package lookup

import "github.com/ringbus/ringbus/internal/backend/shm"

func reserve(bytes int) ([]byte, error) { return shm.Allocate(bytes), nil }
func release([]byte)                    {}
func useHugePages([]byte)               {}
func expectHugePages([]byte)            {}
