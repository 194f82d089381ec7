package child

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// commands serialises the commands that kernels run for the worker between their rounds. A kernel copies its own state
// through the transfer buffer, so saving works alike on a CPU and a GPU, and no driver call waits for a kernel.
type commands struct {
	sync.Mutex
	number   uint32 // of the last command sent
	doorbell uint64 // that command's part of Control.Doorbell
}

// runCommand has a kernel run a command, and returns it with the kernel's answer. The caller holds the commands' lock.
func (c *conn) runCommand(ctx context.Context, kernel int, command shm.Command) (shm.Command, error) {
	if err := c.awaitCommand(ctx); err != nil {
		return command, err
	}
	shared := &c.control.Command
	shared.Kind, shared.From, shared.To, shared.Words, shared.StateHeader = command.Kind, command.From, command.To, command.Words, command.StateHeader
	shared.Growth = command.Growth
	c.commands.number++
	doorbell := shm.DoorbellFor(c.commands.number, kernel)
	// Adding keeps the flags. It pairs with the load before KernelBase::accept_command.
	atomic.AddUint64(&c.control.Doorbell, doorbell-c.commands.doorbell)
	c.commands.doorbell = doorbell
	c.wakeFor(shm.WantsInput)
	if err := c.awaitCommand(ctx); err != nil {
		return command, err
	}
	return *shared, nil
}

// awaitCommand returns once the last command is done, even one that its caller gave up on.
func (c *conn) awaitCommand(ctx context.Context) error {
	for began := time.Now(); ; pause(began) {
		if err := c.err(); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil || atomic.LoadUint64(&c.control.Command.Done) == uint64(c.commands.number) {
			return err
		}
	}
}

// Save reads a kernel's state header, and then as much of its table as that says is used.
func (c *conn) Save(ctx context.Context, kernel int) (executor.KernelState, error) {
	c.commands.Lock()
	defer c.commands.Unlock()
	answer, err := c.runCommand(ctx, kernel, shm.Command{Kind: shm.CommandDescribe})
	plan, header := &c.Layout.Plans[kernel], answer.StateHeader
	s := executor.KernelState{Stamp: header.Stamp}
	if err == nil {
		s.Lookups, err = c.saveLookups(ctx, kernel)
	}
	if err != nil || plan.EntryStride == 0 {
		return s, err
	}
	s.Limit, s.NextSweep, s.Forgot = header.Limit, header.NextSweep, header.Forgot != 0
	s.Entries = shm.Allocate(int(header.Used) * int(plan.EntryStride))
	table := &c.tables[kernel]
	err = copyExtents(table.extents, s.Entries, func(at shm.Address, part []byte) error { return c.copyOut(ctx, kernel, at, part) })
	if err == nil && header.FreeAt < header.FreeEnd {
		free := make([]uint32, header.FreeEnd)
		s.Free, err = free[header.FreeAt:], c.copyOut(ctx, kernel, table.free, shm.BytesOf(free))
	}
	return s, err
}

// Restore writes a kernel's table, and then has it apply the state header.
func (c *conn) Restore(ctx context.Context, kernel int, s executor.KernelState) error {
	c.commands.Lock()
	defer c.commands.Unlock()
	plan, table := &c.Layout.Plans[kernel], &c.tables[kernel]
	for table.capacity*int(plan.EntryStride) < len(s.Entries) { // with no room kept for a copy: s is one
		if err := c.grow(ctx, kernel); errors.Is(err, executor.ErrNoMemory) {
			return c.Layout.Graph.Kernels[kernel].GrowthError(err)
		} else if err != nil {
			return err
		}
	}
	if err := copyExtents(table.extents, s.Entries, func(at shm.Address, part []byte) error { return c.copyIn(ctx, kernel, at, part) }); err != nil {
		return err
	}
	if err := c.copyIn(ctx, kernel, table.free, shm.BytesOf(s.Free)); err != nil {
		return err
	}
	for i, rows := range s.Lookups {
		if rows != nil {
			if err := c.restoreLookup(ctx, kernel, i, rows); err != nil {
				return err
			}
		}
	}
	header := shm.StateHeader{
		Stamp: s.Stamp, NextSweep: s.NextSweep, Limit: s.Limit,
		Used: uint32(len(s.Entries) / max(int(plan.EntryStride), 1)), FreeEnd: uint32(len(s.Free)),
	}
	if s.Forgot {
		header.Forgot = 1
	}
	_, err := c.runCommand(ctx, kernel, shm.Command{Kind: shm.CommandRestore, StateHeader: header})
	return err
}

func (c *conn) copyOut(ctx context.Context, kernel int, from shm.Address, to []byte) error {
	for at := 0; at < len(to); at += copy(to[at:], c.transfer) {
		if _, err := c.runCommand(ctx, kernel, c.copyCommand(c.Layout.Transfer, from+shm.Address(at), len(to)-at)); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) copyIn(ctx context.Context, kernel int, to shm.Address, from []byte) error {
	for at := 0; at < len(from); at += len(c.transfer) {
		copy(c.transfer, from[at:])
		if _, err := c.runCommand(ctx, kernel, c.copyCommand(to+shm.Address(at), c.Layout.Transfer, len(from)-at)); err != nil {
			return err
		}
	}
	return nil
}

// copyCommand rounds up to whole words, for which there is room: everything is placed in whole lines.
func (c *conn) copyCommand(to, from shm.Address, bytes int) shm.Command {
	return shm.Command{Kind: shm.CommandCopy, To: to, From: from, Words: uint64(min(bytes, len(c.transfer))+7) / 8}
}

const (
	calibrateEvery = time.Second
	clockSamples   = 4
	driftOneIn     = 20_000 // two crystals may part by 50 parts in a million
)

// clock estimates the kernels' timer from the host's. A sample is taken between a command and its reply, so its error is at
// most that round trip. The quickest sample is kept until drift could have made it worse than a new one.
type clock struct {
	offset    atomic.Int64 // what the timer shows when the host's clock is at zero
	at, width int64        // when the sample in use was asked for, and its round trip
}

// Clock returns what the kernels' timer shows now.
func (c *conn) Clock() int64 { return executor.Nanoseconds() + c.clock.offset.Load() }

// followClock calibrates the clock if any kernel takes timestamps, and repeats that until the kernels end.
func (c *conn) followClock(ctx context.Context) error {
	kernel := slices.IndexFunc(c.Layout.Plans, func(p shm.KernelPlan) bool { return p.Flushed != 0 })
	if kernel < 0 {
		return nil
	}
	if err := c.calibrate(ctx, kernel); err != nil {
		return err
	}
	c.goroutines.Go(func() {
		ctx, heartbeat := context.WithoutCancel(ctx), c.Layout.Heartbeat(c.Shared)
		for ticks := time.Tick(calibrateEvery); ; {
			select {
			case <-ticks:
			case <-c.stopped:
				return
			}
			// A kernel in event mode is not launched only to tell the time.
			before := heartbeat
			if heartbeat = c.Layout.Heartbeat(c.Shared); (heartbeat != before || c.Layout.Plans[kernel].Parked == 0) && c.calibrate(ctx, kernel) != nil {
				return // the outlet gets the same error
			}
		}
	})
	return nil
}

func (c *conn) calibrate(ctx context.Context, kernel int) error {
	c.commands.Lock()
	defer c.commands.Unlock()
	for range clockSamples {
		asked := executor.Nanoseconds()
		answer, err := c.runCommand(ctx, kernel, shm.Command{Kind: shm.CommandDescribe})
		if err != nil {
			return err
		}
		if best, width := &c.clock, executor.Nanoseconds()-asked; best.at == 0 || width <= best.width+(asked-best.at)/driftOneIn {
			best.at, best.width = asked, width
			best.offset.Store(answer.Clock - asked - width/2)
		}
	}
	return nil
}
