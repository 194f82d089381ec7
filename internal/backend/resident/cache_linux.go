package resident

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/buildcache"
)

// Compiled returns what build makes for a key and this runtime, calling it only if the default cache lacks that.
func Compiled(ctx context.Context, key []string, build func(folder string) ([]byte, error)) (buildcache.Entry, error) {
	cache, err := buildcache.Default()
	if err != nil {
		return buildcache.Entry{}, err
	}
	return cache.Load(ctx, []string{digest(key)}, build)
}

// unstored holds the programs that the cache has no file for, by their digests: one for each stage at most.
var unstored = struct {
	sync.Mutex
	files map[string]*os.File
}{files: map[string]*os.File{}}

// Runnable returns a path by which an entry can be run, also if the cache is off or full, or mounted noexec,
// or if the file was damaged after the entry came into memory.
func Runnable(e buildcache.Entry) (string, error) {
	if stored, err := os.ReadFile(e.Path); err == nil && bytes.HasPrefix(stored, e.Data) && unix.Access(e.Path, unix.X_OK) == nil {
		return e.Path, nil
	}
	unstored.Lock()
	defer unstored.Unlock()
	name := buildcache.Digest([]string{string(e.Data)})
	if unstored.files[name] == nil {
		descriptor, err := unix.MemfdCreate("ringbus-executor", unix.MFD_CLOEXEC)
		if err != nil {
			return "", fmt.Errorf("keeping a compiled program in memory: %w", err)
		}
		file := os.NewFile(uintptr(descriptor), name)
		if _, err := file.Write(e.Data); err != nil {
			_ = file.Close() // the cause is in hand
			return "", fmt.Errorf("keeping a compiled program in memory: %w", err)
		}
		unstored.files[name] = file
	}
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), unstored.files[name].Fd()), nil
}
