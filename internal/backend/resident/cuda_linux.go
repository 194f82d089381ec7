package resident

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
)

const (
	cudaProgram = "worker-cuda"
	// A driver that has been idle takes seconds to start. One that is wedged never answers.
	helloTimeout = time.Minute
)

// Probe describes the device, or says what is missing to run kernels on it.
// It allocates nothing there, and starts no process if there is no worker-cuda.
func (c CUDA) Probe(ctx context.Context) (GPU, error) {
	cmd, err := c.command(ctx)
	if err != nil {
		return GPU{}, err
	}
	child, err := startChild(c.Name(), cmd)
	if err != nil {
		return GPU{}, err
	}
	defer child.wait()
	defer child.dismiss()
	return greet(ctx, child)
}

// ask returns once a request is carried out. The end of ctx kills the child.
func ask[Request Load | Order](ctx context.Context, c *child, request Request) error {
	defer context.AfterFunc(ctx, c.kill)()
	_ = json.NewEncoder(c.requests).Encode(request) // it fails only if the child is gone, and receive says why
	return c.receive(ctx, &struct{}{})
}

func greet(ctx context.Context, c *child) (GPU, error) {
	bounded, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	var hello struct {
		Version string
		GPU     json.RawMessage // another version's may have another shape
	}
	switch err := c.receive(bounded, &hello); {
	case ctx.Err() != nil:
		return GPU{}, ctx.Err()
	case errors.Is(err, context.DeadlineExceeded):
		return GPU{}, silent(c, helloTimeout)
	case err != nil:
		return GPU{}, explainDriver(err)
	case hello.Version != CUDAVersion():
		return GPU{}, fmt.Errorf("%s has runtime version %q and this program has %q: build both from the same source", c.cmd.Path, hello.Version, CUDAVersion())
	}
	var gpu GPU
	err := json.Unmarshal(hello.GPU, &gpu)
	return gpu, err
}

func silent(c *child, timeout time.Duration) error {
	return fmt.Errorf("%s did not answer within %v; see whether nvidia-smi does", c.cmd.Path, timeout)
}

// explainDriver rewords the deaths that come before worker-cuda's main, which it cannot word itself:
// the loader's, and that of gorgonia.org/cu, whose init prints cuInit's result and exits.
func explainDriver(death error) error {
	text := death.Error()
	if strings.Contains(text, "libcuda.so.1: cannot open") {
		return errors.New("no NVIDIA driver: libcuda.so.1 is not installed, or the container was started without the GPU")
	}
	_, result, failed := strings.Cut(text, "for details on: ")
	switch result, _, _ = strings.Cut(result, "\n"); {
	case !failed:
		return death
	case result == "NoDevice":
		return errors.New("no GPU: the NVIDIA driver sees none; check nvidia-smi and CUDA_VISIBLE_DEVICES")
	case result == "UnknownErrorCode:34":
		return errors.New("no NVIDIA driver: the libcuda.so.1 that was loaded is the CUDA toolkit's stub; take its folder off the library path")
	}
	return fmt.Errorf("the NVIDIA driver did not start (cuInit gave %s); see whether nvidia-smi works", result)
}

func (c CUDA) command(ctx context.Context) (*exec.Cmd, error) {
	path, err := findCUDAProgram()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(context.WithoutCancel(ctx), path, "serve", strconv.Itoa(c.Device))
	// The driver reads these before worker-cuda's main. Lazy loading and blocking launches would wait for a
	// resident kernel, and streams that share a connection may wait for each other.
	cmd.Env = append(os.Environ(), "CUDA_MODULE_LOADING=EAGER", "CUDA_LAUNCH_BLOCKING=0", "CUDA_DEVICE_MAX_CONNECTIONS=32")
	return cmd, nil
}

func findCUDAProgram() (string, error) {
	if named := os.Getenv("RINGBUS_CUDA_EXECUTOR"); named != "" {
		path, err := exec.LookPath(named)
		if err != nil {
			return "", fmt.Errorf("the %s that $RINGBUS_CUDA_EXECUTOR names cannot be run: %w", cudaProgram, err)
		}
		return path, nil
	}
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), cudaProgram)); err == nil {
			return path, nil
		}
	}
	if path, err := exec.LookPath(cudaProgram); err == nil {
		return path, nil
	}
	return "", fmt.Errorf("no %s: it is not beside this program or on the PATH, and $RINGBUS_CUDA_EXECUTOR is not set; docs/guides/gpu.md says how to build it", cudaProgram)
}
