//go:build !linux

package accel

import (
	"context"
	"errors"
)

var errNeedsLinux = errors.New("accelerators need Linux")

// CPU says that there are no accelerators on this system.
func CPU(context.Context) Device { return Device{Info: Info{Problem: errNeedsLinux.Error()}} }

// StartCUDA says that there are no accelerators on this system.
func StartCUDA(context.Context, int) (*Executor, error) { return nil, errNeedsLinux }
