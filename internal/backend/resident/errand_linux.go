package resident

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// errands has kernels work for the worker between their rounds, one errand at a time. A kernel moves its own
// state through the hatch, so the way is the same on a CPU and a GPU, and no driver call waits for a kernel.
type errands struct {
	sync.Mutex
	number uint32 // of the last that was asked for
	call   uint64 // its part of Control.Calls
}

// run has a kernel carry out an errand, and returns it as the kernel left it. The caller holds the errands.
func (k *link) run(ctx context.Context, kernel int, e shm.Errand) (shm.Errand, error) {
	if err := k.settle(ctx); err != nil {
		return e, err
	}
	asked := &k.control.Errand
	asked.Kind, asked.From, asked.To, asked.Words, asked.Ledger = e.Kind, e.From, e.To, e.Words, e.Ledger
	k.errands.number++
	call := shm.Call(k.errands.number, kernel)
	atomic.AddUint64(&k.control.Calls, call-k.errands.call) // it keeps CallStop; pairs with the load before Station::is_called
	k.errands.call = call
	k.wake(shm.WantsInput)
	if err := k.settle(ctx); err != nil {
		return e, err
	}
	return *asked, nil
}

// settle returns once the last errand is done, even one that its caller gave up on.
func (k *link) settle(ctx context.Context) error {
	for began := time.Now(); ; pause(began) {
		if err := k.ended(); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil || atomic.LoadUint64(&k.control.Errand.Done) == uint64(k.errands.number) {
			return err
		}
	}
}

// pause lets a moment pass in a wait for kernels, which cannot wake it.
func pause(began time.Time) {
	if time.Since(began) < eagerFor {
		runtime.Gosched() // the connection's flusher may be queued behind this goroutine
	} else {
		// time.Sleep would take a millisecond. Being interrupted only shortens the nap.
		_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(nap)}, nil)
	}
}

// Save reads a kernel's ledger, and then as much of its table as that says is used.
func (k *link) Save(ctx context.Context, kernel int) (executor.KernelState, error) {
	k.errands.Lock()
	defer k.errands.Unlock()
	answer, err := k.run(ctx, kernel, shm.Errand{Kind: shm.ErrandDescribe})
	plan, ledger := &k.layout.Plans[kernel], answer.Ledger
	s := executor.KernelState{Stamp: ledger.Stamp}
	if err != nil || plan.EntryStride == 0 {
		return s, err
	}
	s.Limit, s.NextSweep, s.Forgot = ledger.Limit, ledger.NextSweep, ledger.Forgot != 0
	s.Entries = shm.Allocate(int(ledger.Used) * int(plan.EntryStride))
	if err = k.fetch(ctx, kernel, plan.Entries, s.Entries); err == nil && ledger.FreeAt < ledger.FreeEnd {
		free := make([]uint32, ledger.FreeEnd)
		s.Free, err = free[ledger.FreeAt:], k.fetch(ctx, kernel, plan.Free, listBytes(free))
	}
	return s, err
}

// Restore writes a kernel's table, and then has it take the ledger.
func (k *link) Restore(ctx context.Context, kernel int, s executor.KernelState) error {
	k.errands.Lock()
	defer k.errands.Unlock()
	plan := &k.layout.Plans[kernel]
	if err := k.send(ctx, kernel, plan.Entries, s.Entries); err != nil {
		return err
	}
	if err := k.send(ctx, kernel, plan.Free, listBytes(s.Free)); err != nil {
		return err
	}
	ledger := shm.Ledger{
		Stamp: s.Stamp, NextSweep: s.NextSweep, Limit: s.Limit,
		Used: uint32(len(s.Entries) / max(int(plan.EntryStride), 1)), FreeEnd: uint32(len(s.Free)),
	}
	if s.Forgot {
		ledger.Forgot = 1
	}
	_, err := k.run(ctx, kernel, shm.Errand{Kind: shm.ErrandAdopt, Ledger: ledger})
	return err
}

func (k *link) fetch(ctx context.Context, kernel int, from shm.Address, to []byte) error {
	for at := 0; at < len(to); at += copy(to[at:], k.hatch) {
		if _, err := k.run(ctx, kernel, k.copying(k.layout.Hatch, from+shm.Address(at), len(to)-at)); err != nil {
			return err
		}
	}
	return nil
}

func (k *link) send(ctx context.Context, kernel int, to shm.Address, from []byte) error {
	for at := 0; at < len(from); at += len(k.hatch) {
		copy(k.hatch, from[at:])
		if _, err := k.run(ctx, kernel, k.copying(to+shm.Address(at), k.layout.Hatch, len(from)-at)); err != nil {
			return err
		}
	}
	return nil
}

// copying rounds up to whole words, for which there is room: everything is placed in whole lines.
func (k *link) copying(to, from shm.Address, bytes int) shm.Errand {
	return shm.Errand{Kind: shm.ErrandCopy, To: to, From: from, Words: uint64(min(bytes, len(k.hatch))+7) / 8}
}

func listBytes(list []uint32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(list))), 4*len(list))
}
