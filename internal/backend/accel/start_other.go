//go:build !linux

package accel

import (
	"context"
	"errors"
)

var errNeedsLinux = errors.New("accelerators need Linux")

func CPU(context.Context) Device { return Device{Info: Info{Problem: errNeedsLinux.Error()}} }

func StartCUDA(context.Context, int) (*Executor, error) { return nil, errNeedsLinux }
