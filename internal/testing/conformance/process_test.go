package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// children returns the ids of this process's children, on Linux.
func children(tb testing.TB) []int {
	tb.Helper()
	stats, err := filepath.Glob("/proc/[0-9]*/stat")
	if err != nil {
		tb.Fatal(err)
	}
	var ids []int
	for _, path := range stats {
		stat, _ := os.ReadFile(path) // the process may have ended
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if id, _ := strconv.Atoi(filepath.Base(filepath.Dir(path))); len(fields) > 1 && fields[1] == strconv.Itoa(os.Getpid()) {
			ids = append(ids, id)
		}
	}
	return ids
}

func childrenSince(tb testing.TB, before []int) []int {
	tb.Helper()
	return slices.DeleteFunc(children(tb), func(id int) bool { return slices.Contains(before, id) })
}

// memoryInUse returns the bytes of this process's live heap and of its children's resident pages.
func memoryInUse(tb testing.TB) int {
	tb.Helper()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	total := int(stats.HeapAlloc)
	for _, id := range children(tb) {
		statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", id))
		var size, resident int
		if _, scanErr := fmt.Sscan(string(statm), &size, &resident); scanErr != nil {
			tb.Fatal(errors.Join(err, scanErr))
		}
		total += resident * os.Getpagesize()
	}
	return total
}

func TestStoppingWakesTheOutletAndLeavesNoChild(t *testing.T) {
	before := children(t)
	for _, backend := range Backends(t) {
		p, stop := Start(t, backend, relays(t, 1))
		taken := make(chan error)
		go func() {
			_, _, err := p.Outlet.Take()
			taken <- err
		}()
		p.Stop()
		if err := <-taken; !errors.Is(err, executor.ErrStopped) {
			t.Errorf("%s: Take gave %v", backend.Name(), err)
		}
		stop()
	}
	if after := children(t); !slices.Equal(after, before) {
		t.Errorf("children are %v, were %v", after, before)
	}
}

func TestAKilledExecutorIsReportedWithTheCause(t *testing.T) {
	g := relays(t, 1)
	for _, backend := range comparedBackends(t) {
		Run(t, backend, g, nil) // translates g
		before := children(t)
		p, err := backend.Start(t.Context(), g)
		if err != nil {
			t.Fatal(err)
		}
		started := childrenSince(t, before)
		if len(started) == 0 { // it runs in this process
			if err := p.Close(); err != nil {
				t.Error(err)
			}
			continue
		}
		child, err := os.FindProcess(started[0])
		if err == nil {
			err = child.Kill()
		}
		if err != nil {
			t.Fatal(err)
		}
		_, _, err = p.Outlet.Take()
		for _, err := range []error{err, p.Close()} {
			if err == nil || !strings.Contains(err.Error(), "executor ended (signal: killed)") {
				t.Errorf("%+v: got %v", backend, err)
			}
		}
	}
}
