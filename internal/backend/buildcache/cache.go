// Package buildcache keeps compiled code, in memory and on disk, for pipelines and accelerators alike.
//
// Processes share a folder. An entry appears whole or not at all and ends in a checksum, so a damaged
// one is built again. A lock on the key lets one caller build while the others wait.
package buildcache

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// Options are those of gpu.CacheOptions.
type Options struct {
	Dir                      string
	MaxBytes, MaxMemoryBytes int64
	Off                      bool
}

// Cache is safe for concurrent use.
type Cache struct {
	Options

	mu       sync.Mutex
	memory   []memoryEntry // the last used at the end
	unstored Counters      // of a cache that is off
}

type memoryEntry struct {
	name string
	data []byte
}

// Entry is what was built for a key.
type Entry struct {
	Data   []byte // shared, so not to be changed
	Path   string // a file that was stored starting with Data; empty if there is none
	Cached bool   // it was not built just now
}

// New fills in the options' defaults.
func New(o Options) (*Cache, error) {
	if o.MaxBytes < 0 || o.MaxMemoryBytes < 0 {
		return nil, fmt.Errorf("the cache's bounds are %d and %d bytes, and cannot be negative", o.MaxBytes, o.MaxMemoryBytes)
	}
	o.MaxBytes, o.MaxMemoryBytes = cmp.Or(o.MaxBytes, 256<<20), cmp.Or(o.MaxMemoryBytes, 32<<20)
	var err error
	if o.Dir, err = findDir(o.Dir, !o.Off); err != nil {
		return nil, fmt.Errorf("no folder for compiled kernels; set RINGBUS_CACHE_DIR to one that can be written: %w", err)
	}
	return &Cache{Options: o}, nil
}

var shared struct {
	sync.Mutex
	cache *Cache
}

// Default returns the process's cache, as $RINGBUS_CACHE_DIR and $RINGBUS_CACHE set it.
func Default() (*Cache, error) {
	setting := strings.ToLower(strings.TrimSpace(os.Getenv("RINGBUS_CACHE")))
	if setting != "" && setting != "on" && setting != "off" {
		return nil, fmt.Errorf("$RINGBUS_CACHE is %q: write on or off, and name a folder in $RINGBUS_CACHE_DIR", os.Getenv("RINGBUS_CACHE"))
	}
	c, err := New(Options{Off: setting == "off"})
	if err != nil {
		return nil, err
	}
	shared.Lock()
	defer shared.Unlock()
	if shared.cache == nil || shared.cache.Options != c.Options {
		shared.cache = c
	}
	return shared.cache, nil
}

func findDir(named string, create bool) (string, error) {
	prepare := func(dir string) (string, error) {
		dir, err := filepath.Abs(dir)
		if err == nil && create {
			err = os.MkdirAll(filepath.Join(dir, entriesFolder), 0o700)
		}
		return dir, err
	}
	if dir := cmp.Or(named, os.Getenv("RINGBUS_CACHE_DIR")); dir != "" {
		return prepare(dir)
	}
	if base, err := os.UserCacheDir(); err == nil {
		if dir, err := prepare(filepath.Join(base, "ringbus")); err == nil {
			return dir, nil
		}
	}
	if !create {
		return "", nil
	}
	dir, err := privateDir()
	if err != nil {
		return "", err
	}
	return prepare(dir)
}

// privateDir is the cache's folder for a user with no home. A fixed name would let another user plant a program in it.
var privateDir = sync.OnceValues(func() (string, error) { return os.MkdirTemp("", "ringbus-") })

// Digest hashes a key into an entry's name.
func Digest(key []string) string {
	hash := sha256.New()
	for _, part := range key {
		hash.Write(fmt.Appendf(nil, "%d:%s", len(part), part))
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// Load returns a key's entry, calling build only if the cache lacks it. Build gets an empty folder to use as it likes.
func (c *Cache) Load(ctx context.Context, key []string, build func(folder string) ([]byte, error)) (Entry, error) {
	if c.Off {
		data, err := c.build(build)
		return Entry{Data: data}, err
	}
	name := Digest(append([]string{"summed"}, key...))
	if e, found := c.find(name); found {
		return e, nil
	}
	// Keys share 256 locks, which therefore never need to be removed.
	defer c.lock(ctx, name[:2], buildLockTimeout)()
	if err := ctx.Err(); err != nil {
		return Entry{}, err
	}
	if e, found := c.find(name); found {
		return e, nil
	}
	data, err := c.build(build)
	if err != nil {
		return Entry{}, err
	}
	c.keepInMemory(name, data)
	return Entry{Data: data, Path: c.store(name, data)}, nil
}

func (c *Cache) find(name string) (Entry, bool) {
	e := Entry{Data: c.readMemory(name), Path: c.touch(name), Cached: true}
	if e.Data == nil {
		if e.Data = c.readFile(name); e.Data == nil {
			return Entry{}, false
		}
	}
	c.keepInMemory(name, e.Data)
	c.count(Counters{Hits: 1})
	return e, true
}

func (c *Cache) readMemory(name string) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.memory, func(e memoryEntry) bool { return e.name == name }); i >= 0 {
		return c.memory[i].data
	}
	return nil
}

// keepInMemory makes an entry the last used, and drops the least recently used until the rest fit.
func (c *Cache) keepInMemory(name string, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.memory = slices.DeleteFunc(c.memory, func(e memoryEntry) bool { return e.name == name })
	if len(data) > 0 && int64(len(data)) <= c.MaxMemoryBytes {
		c.memory = append(c.memory, memoryEntry{name, data})
	}
	for c.memoryBytes() > c.MaxMemoryBytes {
		c.memory = slices.Delete(c.memory, 0, 1)
	}
}

// memoryBytes needs c.mu held.
func (c *Cache) memoryBytes() (total int64) {
	for _, e := range c.memory {
		total += int64(len(e.data))
	}
	return total
}

// workFolder makes a folder to build in: in the cache if it can, so that a read-only cache still works.
func (c *Cache) workFolder() (string, error) {
	if !c.Off && os.MkdirAll(c.path(""), 0o700) == nil { // it may have been removed since New
		if folder, err := os.MkdirTemp(c.path(""), workPrefix); err == nil {
			return folder, nil
		}
	}
	return os.MkdirTemp("", "ringbus-"+workPrefix)
}

func (c *Cache) build(build func(folder string) ([]byte, error)) ([]byte, error) {
	folder, err := c.workFolder()
	if err != nil {
		return nil, fmt.Errorf("no folder to compile in; set TMPDIR to one that can be written: %w", err)
	}
	defer func() { _ = os.RemoveAll(folder) }() // or else a later trim will
	began := time.Now()
	data, err := build(folder)
	c.count(Counters{Misses: 1, CompileTime: time.Since(began)})
	return data, err
}
