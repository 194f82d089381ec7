package cuda

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// fakeExecutor writes a shell script named worker-cuda, and returns its path.
func fakeExecutor(t *testing.T, script string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), programName)
	if err := os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestProbeSaysWhatIsMissing(t *testing.T) {
	const loader = "worker-cuda: error while loading shared libraries: libcuda.so.1: cannot open shared object file"
	for want, named := range map[string]string{
		"no worker-cuda: it is not beside this program or on the PATH": "",
		"that $RINGBUS_CUDA_EXECUTOR names cannot be run":              filepath.Join(t.TempDir(), "absent"),
		"no NVIDIA driver: libcuda.so.1 is not installed":              fakeExecutor(t, "echo '"+loader+"' >&2; exit 127"),
		`has runtime version "old" and this program has`:               fakeExecutor(t, `echo noise; echo '{"Version":"old","GPU":7}' >&3`),
		"the cuda executor ended (exit status 4): something else":      fakeExecutor(t, "echo something else; exit 4"),
	} {
		t.Setenv("PATH", t.TempDir())
		t.Setenv("RINGBUS_CUDA_EXECUTOR", named)
		if _, err := (Backend{}).Probe(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheExecutorIsFoundInTheStatedOrder(t *testing.T) {
	expect := func(want string) {
		t.Helper()
		if got, err := findProgram(); got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	onPath := fakeExecutor(t, "")
	t.Setenv("RINGBUS_CUDA_EXECUTOR", "")
	t.Setenv("PATH", filepath.Dir(onPath))
	expect(onPath)

	self, err := os.Executable()
	beside := filepath.Join(filepath.Dir(self), programName)
	if err := errors.Join(err, os.Symlink(onPath, beside)); err != nil {
		t.Fatal(err)
	}
	defer os.Remove(beside) //nolint:errcheck // the folder is the test binary's own
	expect(beside)

	t.Setenv("RINGBUS_CUDA_EXECUTOR", onPath)
	expect(onPath)
}

func TestAnExecutorThatNeverAnswersCanBeGivenUp(t *testing.T) {
	t.Setenv("RINGBUS_CUDA_EXECUTOR", fakeExecutor(t, "exec sleep 60"))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := (Backend{}).Probe(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
