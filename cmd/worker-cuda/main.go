//go:build cuda

// Command worker-cuda runs kernels on an NVIDIA GPU, for the worker or package gpu, which start it.
// docs/guides/gpu.md says how to build it.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/ringbus/ringbus/internal/backend/cudadriver"
)

func main() {
	// A signal to the whole service must leave the kernels running, or the worker could not drain or reload.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) == 2 && args[0] == "serve" {
		if device, err := strconv.Atoi(args[1]); err == nil {
			return cudadriver.Serve(device)
		}
	}
	if len(args) == 3 && args[0] == "accelerate" {
		if device, err := strconv.Atoi(args[2]); err == nil {
			return cudadriver.Accelerate(args[1], device)
		}
	}
	return errors.New("worker-cuda is started by worker: put it beside that program and use worker run FILE --backend cuda")
}
