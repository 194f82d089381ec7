//go:build !windows

package executor

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

func availableMemory() int64 { return availableUnder(os.DirFS("/")) }

// cgroupFiles names the files of one version of Linux's memory controller.
type cgroupFiles struct{ mount, limit, usage, statPrefix string }

var (
	cgroupV1 = cgroupFiles{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}
	cgroupV2 = cgroupFiles{"sys/fs/cgroup", "memory.max", "memory.current", ""}
)

// availableUnder returns the bytes that this process could still use, by Linux's files under root: the least that the
// machine and any of its control groups has left. Without those files it knows no limit, as on macOS, whose swap grows.
func availableUnder(root fs.FS) int64 {
	read := func(name ...string) string {
		text, _ := fs.ReadFile(root, path.Join(name...)) // a file that is absent sets no limit
		return string(text)
	}
	available := int64(math.MaxInt64)
	if meminfo := read("proc/meminfo"); strings.Contains(meminfo, "MemAvailable:") {
		available = (numberAfter(meminfo, "MemAvailable:") + numberAfter(meminfo, "SwapFree:")) << 10
	}
	for line := range strings.Lines(read("proc/self/cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		files := cgroupV2
		if controllers == "memory" {
			files = cgroupV1
		} else if controllers != "" {
			continue
		}
		// A container may see its own group at the mount point, whatever its path is.
		for dir := path.Join(files.mount, group); strings.HasPrefix(dir, files.mount); dir = path.Dir(dir) {
			limit, err := strconv.ParseInt(strings.TrimSpace(read(dir, files.limit)), 10, 64)
			if err != nil { // "max"
				continue
			}
			usage, _ := strconv.ParseInt(strings.TrimSpace(read(dir, files.usage)), 10, 64)
			stat := read(dir, "memory.stat")
			cache := numberAfter(stat, files.statPrefix+"active_file") + numberAfter(stat, files.statPrefix+"inactive_file")
			available = min(available, limit-max(usage-cache, 0))
		}
	}
	return max(available, 0)
}

// numberAfter returns the number that follows a word of text, or 0.
func numberAfter(text, word string) (n int64) {
	words := strings.Fields(text)
	if i := slices.Index(words, word); i >= 0 && i+1 < len(words) {
		n, _ = strconv.ParseInt(words[i+1], 10, 64)
	}
	return n
}
