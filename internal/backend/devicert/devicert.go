// Package devicert embeds the C++ runtime that runs translated kernels between their rings.
//
// The native and cuda backends compile the same text: platform.h holds all that differs between a GPU and CPU threads.
// Results must equal the go backend's, bit for bit. Read runtime/resident.h (a kernel's loop) and runtime/rounds.h
// (one batch of messages) first. runtime/layout.h is generated from package shm.
//
// On a GPU each kernel has one lead block, which plans and publishes its rounds, and may have a grid of helper
// blocks, which only run handlers. The leader of a block or a team is its thread 0.
package devicert

import (
	"context"
	"embed"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/buildcache"
	"github.com/ringbus/ringbus/internal/backend/executor"
)

//go:embed runtime
var runtimeFiles embed.FS

// Sources returns the runtime's files by name, in a map that the caller may change.
func Sources() map[string]string { return ReadRuntime(runtimeFiles) }

// ReadRuntime returns the files of an embedded folder named runtime, by name.
func ReadRuntime(runtimeFiles embed.FS) map[string]string {
	sources := map[string]string{}
	paths, _ := fs.Glob(runtimeFiles, "runtime/*") // embedded files cannot fail to be listed or read
	for _, path := range paths {
		text, _ := runtimeFiles.ReadFile(path)
		sources[strings.TrimPrefix(path, "runtime/")] = string(text)
	}
	return sources
}

// Program returns one translation unit: a stage's kernels, then the runtime file that has the entry points.
// That file is native.cc, blocks.cc or device.cu.
func Program(code executor.Code, entryFile string) string {
	if entryFile == "device.cu" {
		code = code.ForDevice()
	}
	return code.Source + "\n#include \"" + entryFile + "\"\n"
}

// Digest hashes a key together with the runtime's files.
func Digest(key []string) string {
	sources := Sources()
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		key = append(slices.Clip(key), name, sources[name])
	}
	return buildcache.Digest(key)
}

// Cached returns the default build cache's entry for a key and this runtime. It calls build if there is none.
func Cached(ctx context.Context, key []string, build func(folder string) ([]byte, error)) (buildcache.Entry, error) {
	cache, err := buildcache.Default()
	if err != nil {
		return buildcache.Entry{}, err
	}
	return cache.Load(ctx, []string{Digest(key)}, build)
}
