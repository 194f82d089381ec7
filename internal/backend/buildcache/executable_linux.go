package buildcache

import (
	"bytes"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// unstored holds the programs that the cache has no file for, by their digests: one for each stage at most.
var unstored = struct {
	sync.Mutex
	files map[string]*os.File
}{files: map[string]*os.File{}}

// Executable returns a path by which the entry can be run. It falls back on a file in memory if the cache is off, full or
// mounted noexec, or if the stored file was damaged after the entry was read.
func (e Entry) Executable() (string, error) {
	if stored, err := os.ReadFile(e.Path); err == nil && bytes.HasPrefix(stored, e.Data) && unix.Access(e.Path, unix.X_OK) == nil {
		return e.Path, nil
	}
	unstored.Lock()
	defer unstored.Unlock()
	name := Digest([]string{string(e.Data)})
	if unstored.files[name] == nil {
		descriptor, err := unix.MemfdCreate("ringbus-executor", unix.MFD_CLOEXEC)
		if err != nil {
			return "", fmt.Errorf("keeping a compiled program in memory: %w", err)
		}
		file := os.NewFile(uintptr(descriptor), name)
		if _, err := file.Write(e.Data); err != nil {
			_ = file.Close() // err is the cause
			return "", fmt.Errorf("keeping a compiled program in memory: %w", err)
		}
		unstored.files[name] = file
	}
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), unstored.files[name].Fd()), nil
}
