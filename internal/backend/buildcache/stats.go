package buildcache

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Counters are kept in the folder, so they cover every process that uses it.
type Counters struct {
	Hits        int64         `json:"hits"`
	Misses      int64         `json:"misses"`
	CompileTime time.Duration `json:"compile_ns"`
}

func (c *Counters) add(more Counters) {
	c.Hits, c.Misses, c.CompileTime = c.Hits+more.Hits, c.Misses+more.Misses, c.CompileTime+more.CompileTime
}

// Stats is what a cache holds and has done.
type Stats struct {
	Counters
	Entries            int
	Bytes, MemoryBytes int64
}

const countersFile = "kernels.json"

// count adds to the counters. It never fails a build: a folder that is read-only or full merely stops counting.
func (c *Cache) count(more Counters) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Off {
		c.unstored.add(more)
		return
	}
	defer c.lock(context.Background(), countersFile, time.Second)()
	counters := c.stored()
	counters.add(more)
	text, _ := json.Marshal(counters)
	_ = c.replace(filepath.Join(c.Dir, countersFile), text, 0o600)
}

// stored reads the counters' file. They are zero if it is missing or damaged.
func (c *Cache) stored() (counters Counters) {
	if text, err := os.ReadFile(filepath.Join(c.Dir, countersFile)); err != nil || json.Unmarshal(text, &counters) != nil {
		return Counters{}
	}
	return counters
}

// Stats of a cache that is off has this process's counters, and whatever the folder still holds.
func (c *Cache) Stats() (Stats, error) {
	entries, _, err := c.list()
	if err != nil {
		return Stats{}, fmt.Errorf("reading the cache: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := Stats{Counters: c.unstored, Entries: len(entries), MemoryBytes: c.memoryBytes()}
	if !c.Off {
		s.Counters = c.stored()
	}
	for _, e := range entries {
		s.Bytes += e.Size()
	}
	return s, nil
}

// UsedSince returns the files of the entries that any process has built or found since a time.
func (c *Cache) UsedSince(since time.Time) (paths []string, err error) {
	entries, _, err := c.list()
	for _, e := range entries {
		if !e.ModTime().Before(since) {
			paths = append(paths, c.path(e.Name()))
		}
	}
	return paths, err
}

// Clear removes every entry and the counters. Builds in progress and code that is running go on.
func (c *Cache) Clear() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.memory, c.unstored = nil, Counters{}
	entries, abandoned, err := c.list()
	err = errors.Join(err, c.remove(append(entries, abandoned...)))
	if c.Dir != "" {
		if failure := os.Remove(filepath.Join(c.Dir, countersFile)); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	if err != nil {
		return fmt.Errorf("clearing the cache: %w", err)
	}
	return nil
}
