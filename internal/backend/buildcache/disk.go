package buildcache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

const (
	entriesFolder, locksFolder = "kernels", "locks"
	workPrefix                 = "build-"

	// buildLockTimeout is how long a key's lock is waited for. Its holder may be a stopped process.
	buildLockTimeout = 5 * time.Minute
	// No build takes this long, so work of this age was left by a killed process.
	abandonedAfter = 24 * time.Hour
)

// entryName keeps the cache from counting or removing a file that is not its own.
var entryName = regexp.MustCompile(`^[0-9a-f]{64}$`)

func (c *Cache) path(name string) string { return filepath.Join(c.Dir, entriesFolder, name) }

// lock waits for a lock that other processes respect, and that the holder's death frees.
// It returns without one if it must, which costs only a repeated build or a lost count.
func (c *Cache) lock(ctx context.Context, name string, timeout time.Duration) (unlock func()) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_ = os.MkdirAll(filepath.Join(c.Dir, locksFolder), 0o700)
	file := flock.New(filepath.Join(c.Dir, locksFolder, name))
	_, _ = file.TryLockContext(ctx, 2*time.Millisecond)
	return func() { _ = file.Close() }
}

// touch returns an entry's path, if it has a file, and puts it last in line for eviction.
func (c *Cache) touch(name string) string {
	if err := os.Chtimes(c.path(name), time.Time{}, time.Now()); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return ""
	}
	return c.path(name)
}

// readFile returns an entry's data, or nil if its file is missing or damaged.
func (c *Cache) readFile(name string) []byte {
	stored, err := os.ReadFile(c.path(name))
	if err != nil || len(stored) < sha256.Size {
		return nil
	}
	data := stored[:len(stored)-sha256.Size]
	if sum := sha256.Sum256(data); !bytes.HasSuffix(stored, sum[:]) {
		return nil
	}
	return data
}

// store returns the entry's path, or nothing if there is no room. The caller has the data either way.
func (c *Cache) store(name string, data []byte) string {
	sum := sha256.Sum256(data)
	stored := slices.Concat(data, sum[:])
	if int64(len(stored)) > c.MaxBytes || c.replace(c.path(name), stored, 0o700) != nil {
		return ""
	}
	c.trim()
	return c.touch(name)
}

// replace gives a file its content in one step.
func (c *Cache) replace(path string, content []byte, mode fs.FileMode) error {
	// A child forked meanwhile would hold the file open for writing, and then it could not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	file, err := os.CreateTemp(c.path(""), workPrefix)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Chmod(mode), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name()) // or else a later trim will
	}
	return err
}

// list returns the entries, the last used first, and the work that was abandoned.
func (c *Cache) list() (entries, abandoned []fs.FileInfo, err error) {
	if c.Dir == "" {
		return nil, nil, nil
	}
	all, err := os.ReadDir(c.path(""))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for _, file := range all {
		switch info, gone := file.Info(); {
		case gone != nil:
		case entryName.MatchString(file.Name()):
			entries = append(entries, info)
		case strings.HasPrefix(file.Name(), workPrefix) && time.Since(info.ModTime()) > abandonedAfter:
			abandoned = append(abandoned, info)
		}
	}
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	return entries, abandoned, err
}

// trim keeps the last used entries that fit. Another process may be trimming too, so errors mean nothing.
func (c *Cache) trim() {
	entries, unwanted, _ := c.list()
	room := c.MaxBytes
	for _, e := range entries {
		if room -= e.Size(); room < 0 {
			unwanted = append(unwanted, e)
		}
	}
	_ = c.remove(unwanted)
}

func (c *Cache) remove(files []fs.FileInfo) (err error) {
	for _, file := range files {
		err = errors.Join(err, os.RemoveAll(c.path(file.Name())))
	}
	return err
}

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
