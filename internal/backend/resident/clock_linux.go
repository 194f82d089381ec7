package resident

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

const (
	calibrateEvery = time.Second
	readings       = 4
	driftOneIn     = 20_000 // two crystals may part by 50 parts in a million
)

// clock follows the kernels' timer. A reading lies between the host's times of asking and of hearing,
// so the narrowest such pair is kept until drift could have made it worse than a new one.
type clock struct {
	offset    atomic.Int64 // what the timer shows when the host's clock is at zero
	at, width int64        // of the reading in use
}

// Clock returns what the kernels' timer shows now.
func (k *link) Clock() int64 { return executor.Nanoseconds() + k.clock.offset.Load() }

// followClock calibrates the clock if a kernel takes timestamps, and does so again and again until the kernels end.
func (k *link) followClock(ctx context.Context) error {
	kernel := slices.IndexFunc(k.layout.Plans, func(p shm.KernelPlan) bool { return p.Flushed != 0 })
	if kernel < 0 {
		return nil
	}
	if err := k.calibrate(ctx, kernel); err != nil {
		return err
	}
	k.users.Go(func() {
		ctx, pulse := context.WithoutCancel(ctx), k.layout.Pulse(k.shared)
		for ticks := time.Tick(calibrateEvery); ; {
			select {
			case <-ticks:
			case <-k.stopped:
				return
			}
			// A kernel in event mode is not launched only to tell the time.
			before := pulse
			if pulse = k.layout.Pulse(k.shared); (pulse != before || k.layout.Plans[kernel].Parked == 0) && k.calibrate(ctx, kernel) != nil {
				return // the outlet hears why
			}
		}
	})
	return nil
}

func (k *link) calibrate(ctx context.Context, kernel int) error {
	k.errands.Lock()
	defer k.errands.Unlock()
	for range readings {
		asked := executor.Nanoseconds()
		answer, err := k.run(ctx, kernel, shm.Errand{Kind: shm.ErrandDescribe})
		if err != nil {
			return err
		}
		if c, width := &k.clock, executor.Nanoseconds()-asked; c.at == 0 || width <= c.width+(asked-c.at)/driftOneIn {
			c.at, c.width = asked, width
			c.offset.Store(answer.Clock - asked - width/2)
		}
	}
	return nil
}
