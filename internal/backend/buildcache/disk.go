package buildcache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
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
