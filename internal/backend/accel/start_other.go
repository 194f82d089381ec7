//go:build !linux

package accel

import (
	"context"
	"errors"
)

var errNeedsLinux = errors.New("accelerators need Linux")

func findCPU(context.Context) Device { return Device{Card: Card{Problem: errNeedsLinux.Error()}} }

// StartCUDA says that there are no accelerators on this system.
func StartCUDA(context.Context, int) (*Executor, error) { return nil, errNeedsLinux }
