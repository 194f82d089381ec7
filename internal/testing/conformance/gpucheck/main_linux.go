// Command gpucheck is the GPU check's program "run", which scripts/gpu-check builds. See docs/internals/gpu-check.md.
//
// It unpacks the kit beside it, and runs steps that each start some of the kit's programs. A step has a time limit of
// its own, and all that it started is ended before the next begins.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

var (
	list  = flag.Bool("list", false, "only list the steps, with their time limits")
	scale = flag.Float64("scale", 0, "multiply the time limits, but for smoke's, by this `FACTOR` (default 1, and 20 on native)")
	lanes = flag.Int("lanes", 2, "run this many of a step's tests at once; they take turns on the card, and more are slower")
	pack  = flag.String("pack", "", "for scripts/gpu-check: compile the steps' kernels, and make the kit of them and this `FOLDER`")
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: run [FLAGS] [native] [STEP...]")
		flag.PrintDefaults()
	}
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, flag.Args())
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "gpu-check:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, names []string) error {
	if *scale < 0 || *lanes < 1 {
		return errors.New("-scale and -lanes must be above 0")
	}
	c := &check{backend: "cuda", scale: cmp.Or(*scale, 1), out: os.Stdout, lanes: make(chan struct{}, *lanes)}
	if len(names) > 0 && names[0] == "native" {
		// The kit has no code for this processor, so most of the time goes to the C++ compiler.
		c.backend, c.scale, names = "native", cmp.Or(*scale, 20), names[1:]
	}
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	if *list {
		for _, s := range chosen {
			fmt.Printf("%-14s %4.0f s\n", s.name, c.limit(s).Seconds())
		}
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	kitPath := filepath.Join(filepath.Dir(self), "kit.tar.zst")
	if c.work, err = os.MkdirTemp("", "gpu-check-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(c.work) }() // it is among the temporary files anyway
	if *pack != "" {
		c.kit = *pack
		if err := c.precompile(ctx, chosen); err != nil {
			return err
		}
		return packKit(c.kit, kitPath)
	}
	if c.kit, c.tarball = c.work, os.Getenv("GPU_CHECK_LOGS"); c.tarball == "" {
		c.tarball = c.work + "-logs"
	}
	c.tarball = unusedTarball(c.tarball)
	if err := errors.Join(os.MkdirAll(filepath.Dir(c.tarball), 0o777), unpackKit(kitPath, c.kit)); err != nil {
		return err
	}
	if c.backend == "cuda" {
		if err := errors.Join(os.Unsetenv("RINGBUS_CACHE"), os.Setenv("RINGBUS_CACHE_DIR", filepath.Join(c.kit, shippedCache)), findNVRTC()); err != nil {
			return err
		}
		chosen = append([]step{device}, chosen...)
	}
	return c.run(ctx, chosen)
}

// unusedTarball returns a path for the logs that leaves those of earlier runs in the folder as they are.
func unusedTarball(folder string) string {
	path := filepath.Join(folder, "gpu-check-logs.tar.gz")
	for run := 2; ; run++ {
		if _, err := os.Stat(path); err != nil {
			return path
		}
		path = filepath.Join(folder, fmt.Sprintf("gpu-check-logs-%d.tar.gz", run))
	}
}
