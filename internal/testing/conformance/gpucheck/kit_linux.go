package main

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/ringbus/ringbus/internal/backend/buildcache"
)

// shippedCache is the kit's folder of compiled kernels.
const shippedCache = "cache"

// precompile puts the steps' kernels in the kit. It runs the steps on the emulated driver, where the real worker-cuda
// compiles for compute capability 9.0 with the real NVRTC, and then fails to load the code. So the steps fail,
// but the cache has what they will ask for on a GPU, under the keys that they will use.
func (c *check) precompile(ctx context.Context, chosen []step) error {
	cache, err := buildcache.Default()
	if err := errors.Join(err, becomeSubreaper(), os.Setenv("RINGBUS_TEST_PRECOMPILE", "1")); err != nil {
		return err
	}
	c.precompiling, c.lanes = true, make(chan struct{}, runtime.NumCPU()+1) // one may be waiting for another's kernel
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	began, compiled := time.Now(), compilations()
	failures := make([]error, len(chosen))
	var all sync.WaitGroup
	for i, s := range chosen {
		all.Go(func() { failures[i] = c.precompileStep(ctx, s) })
	}
	all.Wait()
	used, err := cache.UsedSince(began)
	if err := errors.Join(errors.Join(failures...), err, ctx.Err(), killDescendants(0, time.Minute)); err != nil {
		return err
	}
	shipped := 0
	for _, path := range used {
		if !isHostProgram(path) {
			shipped++
			err = errors.Join(err, copyFile(path, filepath.Join(c.kit, shippedCache, strings.TrimPrefix(path, cache.Dir))))
		}
	}
	fmt.Fprintf(c.out, "The kit has %d compiled kernels. Gathering them took %.0f s and %d compilations.\n", shipped, time.Since(began).Seconds(), compilations()-compiled)
	return err
}

var compilerError = regexp.MustCompile(`.*(\berror\b|compiling the kernels: ).*`)

// precompileStep fails if NVRTC refused a stage, or if the step failed before it got as far as loading any code.
func (c *check) precompileStep(ctx context.Context, s step) error {
	r, err := c.begin(s)
	if err != nil {
		return err
	}
	err = s.run(ctx, r)
	_, skipped := errors.AsType[notRunError](err)
	log := r.printed()
	passedOrLoaded := strings.Contains(log, "\nPASS\n") || strings.Contains(log, "loading the code")
	switch {
	case strings.Contains(log, "compiling the kernels: "):
		return fmt.Errorf("step %s: NVRTC refused a stage's kernels: %w\n%s", s.name, err, strings.Join(compilerError.FindAllString(log, 20), "\n"))
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("step %s did not end: %w", s.name, err)
	case !passedOrLoaded && !skipped && ctx.Err() == nil:
		return fmt.Errorf("step %s compiled nothing: %w\n%s", s.name, err, r.lastLines())
	}
	return r.log.Close()
}

// isHostProgram recognises a native executor, which is built for this machine's processor.
func isHostProgram(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }() // it was only read
	return file.Machine != elf.EM_CUDA
}

func copyFile(from, to string) error {
	data, err := os.ReadFile(from)
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(to), 0o700)); err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o600)
}

// packKit archives the kit: the programs, data and compiled kernels that the steps need. The compression window spans
// several programs, because they have most of their code in common.
func packKit(folder, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	packed, _ := zstd.NewWriter(file, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithWindowSize(128<<20)) // only an option can fail
	cmd := exec.Command("tar", "-C", folder, "--sort=name", "-c", ".")
	cmd.Stdout, cmd.Stderr = packed, os.Stderr
	return errors.Join(cmd.Run(), packed.Close(), file.Close())
}

// unpackKit decompresses in this program, since the machine may have no zstd.
func unpackKit(path, folder string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	unpacked, _ := zstd.NewReader(bytes.NewReader(data)) // only an option can fail
	defer unpacked.Close()
	cmd := exec.Command("tar", "-C", folder, "--no-same-owner", "-x")
	cmd.Stdin, cmd.Stderr = unpacked, os.Stderr
	return cmd.Run()
}
