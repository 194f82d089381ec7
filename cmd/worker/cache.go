package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringbus/ringbus/gpu"
)

func cacheCommand(out *output) *cobra.Command {
	command := &cobra.Command{
		Use:   "cache",
		Short: "Show the cache of compiled kernels",
		Long:  "Show the cache of compiled kernels.\n$RINGBUS_CACHE_DIR moves it, and RINGBUS_CACHE=off turns it off.",
	}
	requireCommand(command, "command") // for its check of the arguments
	command.RunE = withCache(func(_ *gpu.Cache, s gpu.CacheStats) error {
		return printResult(out, s, func(w io.Writer) {
			fmt.Fprintf(w, "folder   %s\nentries  %d\nsize     %s of %s\n", s.Dir, s.Entries, formatBytes(s.Bytes), formatBytes(s.MaxBytes))
			if s.Off {
				fmt.Fprintln(w, "RINGBUS_CACHE is off, so every start compiles.")
			} else {
				fmt.Fprintf(w, "hits     %d\nmisses   %d, which took %v to compile\n", s.Hits, s.Misses, s.CompileTime.Round(time.Millisecond))
			}
		})
	})
	command.AddCommand(&cobra.Command{
		Use:   "clear",
		Short: "Empty the cache; kernels that are running go on",
		Args:  arguments(0, 0),
		RunE: withCache(func(cache *gpu.Cache, s gpu.CacheStats) error {
			if err := cache.Clear(); err != nil {
				return err
			}
			removed := struct {
				Dir     string `json:"dir"`
				Entries int    `json:"removed_entries"`
				Bytes   int64  `json:"removed_bytes"`
			}{s.Dir, s.Entries, s.Bytes}
			return printResult(out, removed, func(w io.Writer) { fmt.Fprintf(w, "Removed %s from %s\n", formatBytes(s.Bytes), s.Dir) })
		}),
	})
	return command
}

func withCache(run func(*gpu.Cache, gpu.CacheStats) error) func(*cobra.Command, []string) error {
	return func(*cobra.Command, []string) error {
		cache, err := gpu.DefaultCache()
		if err != nil {
			return err
		}
		stats, err := cache.Stats()
		if err != nil {
			return err
		}
		return run(cache, stats)
	}
}

func formatBytes(bytes int64) string {
	if bytes < 1<<10 {
		return fmt.Sprint(bytes, " B")
	}
	size, units := float64(bytes)/(1<<10), "KMGT"
	for ; size >= 1<<10 && len(units) > 1; units = units[1:] {
		size /= 1 << 10
	}
	return fmt.Sprintf("%.1f %ciB", size, units[0])
}
