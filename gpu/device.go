package gpu

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/accel"
)

// Type is a kind of accelerator.
type Type string

// The kinds of accelerator.
const (
	CPU  Type = "cpu"
	CUDA Type = "cuda"
)

// Device describes what an accelerator can be opened on. What is not known is zero.
type Device struct {
	Name         string `json:"name"` // cpu, or cuda:N as CUDA_VISIBLE_DEVICES numbers them
	Type         Type   `json:"type"`
	Available    bool   `json:"available"`
	Reason       string `json:"reason,omitempty"` // why it is not available
	Model        string `json:"model,omitempty"`
	Architecture string `json:"architecture,omitempty"` // such as amd64 or sm_90
	Compiler     string `json:"compiler,omitempty"`
	Processors   int    `json:"processors,omitempty"` // cores, or streaming multiprocessors
	MemoryBytes  int64  `json:"memory_bytes,omitempty"`
}

// Devices lists the CPU and then each CUDA device, without opening any. If no GPU can be
// listed, one unavailable device named cuda says why.
func Devices(ctx context.Context) []Device {
	devices := []Device{describe(address{kind: CPU}, accel.CPU(ctx))}
	gpus, err := accel.GPUs(ctx)
	if err != nil {
		return append(devices, Device{Name: string(CUDA), Type: CUDA, Reason: err.Error()})
	}
	for ordinal, d := range gpus {
		devices = append(devices, describe(address{CUDA, ordinal}, d))
	}
	return devices
}

func describe(at address, d accel.Device) Device {
	return Device{
		Name: at.String(), Type: at.kind, Available: d.Problem == "", Reason: d.Problem,
		Model: d.Model, Architecture: d.Architecture, Compiler: d.Compiler, Processors: d.Processors, MemoryBytes: d.MemoryBytes,
	}
}

// choose returns the device of a name, or for auto the first GPU that is available and else the CPU.
func choose(ctx context.Context, name string) (at address, d accel.Device, err error) {
	if plain := strings.TrimSpace(name); plain == "" || strings.EqualFold(plain, "auto") {
		gpus, _ := accel.GPUs(ctx) // Devices gives the reason
		for ordinal, d := range gpus {
			if d.Problem == "" {
				return address{CUDA, ordinal}, d, nil
			}
		}
		name = string(CPU)
	}
	if at, err = parseAddress(name); err != nil {
		return at, d, err
	}
	if d = at.find(ctx); ctx.Err() != nil {
		return at, d, ctx.Err()
	} else if d.Problem != "" {
		return at, d, fmt.Errorf("%v is %w: %s", at, ErrUnavailable, d.Problem)
	}
	return at, d, nil
}

// address is a device's name, parsed.
type address struct {
	kind    Type
	ordinal int
}

func (a address) String() string {
	if a.kind == CPU {
		return string(CPU)
	}
	return fmt.Sprint(a.kind, ":", a.ordinal)
}

func (a address) find(ctx context.Context) (d accel.Device) {
	if a.kind == CPU {
		return accel.CPU(ctx)
	}
	switch gpus, err := accel.GPUs(ctx); {
	case err != nil:
		d.Problem = err.Error()
	case a.ordinal >= len(gpus):
		d.Problem = fmt.Sprintf("the driver sees %d, numbered from 0", len(gpus))
	default:
		d = gpus[a.ordinal]
	}
	return d
}

func parseAddress(name string) (address, error) {
	kind, number, numbered := strings.Cut(strings.ToLower(strings.TrimSpace(name)), ":")
	ordinal, err := strconv.ParseUint(number, 10, 16)
	if Type(kind) == CPU && !numbered || Type(kind) == CUDA && (!numbered || err == nil) {
		return address{Type(kind), int(ordinal)}, nil
	}
	return address{}, fmt.Errorf("no device is named %q: write cpu, or cuda:0 for the first GPU", name)
}
