package gpu

import (
	"time"

	"github.com/ringbus/ringbus/internal/backend/buildcache"
)

// Cache keeps compiled code in memory and on disk, by source, options, compiler version and architecture.
// Any number of goroutines and processes may share its folder, and those that want the same code compile it once.
// When it is full, what was used longest ago goes.
type Cache struct{ store *buildcache.Cache }

// CacheOptions are a cache's settings.
type CacheOptions struct {
	Dir            string // default $RINGBUS_CACHE_DIR, or else ringbus in the user's cache folder
	MaxBytes       int64  // on disk; default 256 MiB
	MaxMemoryBytes int64  // default 32 MiB
	Off            bool   // compile every time, and keep nothing
}

// NewCache returns a cache with settings of its own.
func NewCache(options CacheOptions) (*Cache, error) {
	return wrapCache(buildcache.New(buildcache.Options(options)))
}

// DefaultCache returns the cache of pipelines, and of accelerators that are given none. RINGBUS_CACHE=off turns it off.
func DefaultCache() (*Cache, error) { return wrapCache(buildcache.Default()) }

func wrapCache(store *buildcache.Cache, err error) (*Cache, error) {
	if err != nil {
		return nil, err
	}
	return &Cache{store}, nil
}

// CacheStats is what a cache holds, and what has happened since it was cleared. The counts cover
// every process that uses the folder, or only this cache if it is off.
type CacheStats struct {
	Dir         string        `json:"dir"`
	Off         bool          `json:"off"`
	Entries     int           `json:"entries"`
	Bytes       int64         `json:"bytes"`
	MaxBytes    int64         `json:"max_bytes"`
	MemoryBytes int64         `json:"memory_bytes,omitempty"` // in this process
	Hits        int64         `json:"hits"`
	Misses      int64         `json:"misses"`
	CompileTime time.Duration `json:"compile_ns"` // of all the misses
}

// Stats reports on the cache.
func (c *Cache) Stats() (CacheStats, error) {
	s, err := c.store.Stats()
	return CacheStats{
		Dir: c.store.Dir, Off: c.store.Off, MaxBytes: c.store.MaxBytes, Entries: s.Entries, Bytes: s.Bytes, MemoryBytes: s.MemoryBytes,
		Hits: s.Hits, Misses: s.Misses, CompileTime: s.CompileTime,
	}, err
}

// Clear empties the cache and its counts. Code that is loaded goes on running.
func (c *Cache) Clear() error { return c.store.Clear() }
