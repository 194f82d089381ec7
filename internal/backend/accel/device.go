package accel

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/backend/buildcache"
)

// Device is a GPU or the CPU. Its functions are set unless Info.Problem is.
type Device struct {
	Info
	// Start returns a new executor, which has yet to be asked to Open.
	Start func(context.Context, *buildcache.Cache) (*Executor, error)

	compile func(ctx context.Context, folder string, s Source) (Module, error)
}

// GPUs describes each CUDA device, or says why none can be listed. It opens no context.
func GPUs(ctx context.Context) ([]Device, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, 2*time.Minute, ErrNoAnswer)
	defer cancel()
	infos, err := askOnce[[]Info](ctx, 0, Describe, nil)
	devices := make([]Device, len(infos))
	for ordinal, info := range infos {
		devices[ordinal] = Device{
			Info:  info,
			Start: func(ctx context.Context, _ *buildcache.Cache) (*Executor, error) { return StartCUDA(ctx, ordinal) },
			// The compiler has a process of its own, so that it waits for no function and can be cancelled at no loss.
			compile: func(ctx context.Context, _ string, s Source) (Module, error) {
				request, _ := json.Marshal(s) // it holds only strings and numbers
				return askOnce[Module](ctx, ordinal, Compile, request)
			},
		}
	}
	return devices, err
}

// ErrNoAnswer is the cause of a request's timeout, as when the driver is wedged.
var ErrNoAnswer = errors.New("the executor did not answer; for a GPU, see whether nvidia-smi does")

func askOnce[Reply any](ctx context.Context, ordinal int, op Op, payload []byte) (reply Reply, err error) {
	e, err := StartCUDA(ctx, ordinal)
	if err != nil {
		return reply, err
	}
	defer e.Close()
	return Ask[Reply](ctx, e, op, payload)
}

// RefusedError is a compiler's log for a source that is at fault.
type RefusedError string

func (e RefusedError) Error() string { return string(e) }

// Compile returns a source's module, and whether the cache had it.
func (d Device) Compile(ctx context.Context, cache *buildcache.Cache, s Source) (m Module, cached bool, err error) {
	key := slices.Concat(d.Target, []string{runtimeKey(), s.Main(), s.Text, fmt.Sprint(s.Level, s.Debug)})
	entry, err := cache.Load(ctx, key, func(folder string) ([]byte, error) {
		m, err := d.compile(ctx, folder, s)
		if err == nil && m.Image == nil {
			err = RefusedError(m.Log)
		}
		return slices.Concat(bytes.ReplaceAll([]byte(m.Log), []byte{0}, nil), []byte("\x00"+m.Symbol+"\x00"), m.Image), err
	})
	if err != nil {
		return m, false, err
	}
	parts := bytes.SplitN(entry.Data, []byte{0}, 3)
	return Module{Log: string(parts[0]), Symbol: string(parts[1]), Image: parts[2]}, entry.Cached, nil
}
