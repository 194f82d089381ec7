package cuda

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/backend/child"
)

const (
	programName = "worker-cuda"
	// A driver that has been idle takes seconds to start. One that is wedged never answers.
	helloTimeout   = time.Minute
	maxConnections = 32 // the driver's limit
)

// Probe describes the device, or says what is missing to run kernels on it.
// It allocates nothing there, and starts no process if there is no worker-cuda.
func (b Backend) Probe(ctx context.Context) (GPU, error) {
	process, gpu, err := StartChild(ctx, b.serveArgs(), 0)
	if err == nil {
		_ = process.Close() // it has said all that was wanted
	}
	return gpu, err
}

func (b Backend) serveArgs() []string { return []string{"serve", strconv.Itoa(b.Device)} }

// StartChild starts worker-cuda and returns once it has sent its [Hello], or says what is missing to run it.
// The child will make so many streams, and finds the files from number 4 on.
func StartChild(ctx context.Context, args []string, streams int, files ...*os.File) (*child.Process, GPU, error) {
	path, err := findProgram()
	if err != nil {
		return nil, GPU{}, err
	}
	cmd := exec.Command(path, args...)
	// The driver reads these before worker-cuda's main. Lazy loading and blocking launches would wait for a
	// resident kernel, and streams that share a connection may wait for each other. But each connection slows the start.
	connections := min(streams+1, maxConnections) // one is the default stream's
	cmd.Env = append(os.Environ(), "CUDA_MODULE_LOADING=EAGER", "CUDA_LAUNCH_BLOCKING=0", fmt.Sprint("CUDA_DEVICE_MAX_CONNECTIONS=", connections))
	bounded, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	var hello struct {
		Version string
		GPU     json.RawMessage // another version's may have another shape
	}
	process, err := child.Start(bounded, Backend{}.Name(), cmd, &hello, files...)
	var gpu GPU
	switch {
	case ctx.Err() != nil:
		err = ctx.Err()
	case errors.Is(err, context.DeadlineExceeded):
		err = timeoutError(path, helloTimeout)
	case err != nil:
		err = explainDriver(err)
	case hello.Version != Version():
		err = fmt.Errorf("%s has runtime version %q and this program has %q: build both from the same source", path, hello.Version, Version())
	default:
		if err = json.Unmarshal(hello.GPU, &gpu); err == nil {
			return process, gpu, nil
		}
	}
	if process != nil {
		_ = process.Close() // err is the cause
	}
	return nil, GPU{}, err
}

func timeoutError(path string, timeout time.Duration) error {
	return fmt.Errorf("%s did not answer within %v; see whether nvidia-smi does", path, timeout)
}

// explainDriver rewords the failures that come before worker-cuda's main, which it cannot word itself: the dynamic loader's,
// and that of gorgonia.org/cu, whose init prints cuInit's result and exits.
func explainDriver(exitErr error) error {
	text := exitErr.Error()
	if strings.Contains(text, "libcuda.so.1: cannot open") {
		return errors.New("no NVIDIA driver: libcuda.so.1 is not installed, or the container was started without the GPU")
	}
	_, result, failed := strings.Cut(text, "for details on: ")
	switch result, _, _ = strings.Cut(result, "\n"); {
	case !failed:
		return exitErr
	case result == "NoDevice":
		return errors.New("no GPU: the NVIDIA driver sees none; check nvidia-smi and CUDA_VISIBLE_DEVICES")
	case result == "UnknownErrorCode:34":
		return errors.New("no NVIDIA driver: the libcuda.so.1 that was loaded is the CUDA toolkit's stub; take its folder off the library path")
	}
	return fmt.Errorf("the NVIDIA driver did not start (cuInit gave %s); see whether nvidia-smi works", result)
}

func findProgram() (string, error) {
	if named := os.Getenv("RINGBUS_CUDA_EXECUTOR"); named != "" {
		path, err := exec.LookPath(named)
		if err != nil {
			return "", fmt.Errorf("the %s that $RINGBUS_CUDA_EXECUTOR names cannot be run: %w", programName, err)
		}
		return path, nil
	}
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), programName)); err == nil {
			return path, nil
		}
	}
	if path, err := exec.LookPath(programName); err == nil {
		return path, nil
	}
	return "", fmt.Errorf("no %s: it is not beside this program or on the PATH, and $RINGBUS_CUDA_EXECUTOR is not set; docs/guides/gpu.md says how to build it", programName)
}
