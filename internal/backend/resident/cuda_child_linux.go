package resident

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// orderTimeout is for a wedged driver. A kernel that hangs is given up on sooner, and by name.
const orderTimeout = 2 * time.Minute

// cudaChild is one worker-cuda, with a place on its device for each partition that may run there.
type cudaChild struct {
	*child
	device int
	jobs   []*cudaJob
	talk   sync.Mutex                    // held from an order to its reply
	left   atomic.Pointer[chan struct{}] // closed once the partitions closed so far are off the device
	hang   atomic.Pointer[error]         // why it was killed

	memory shm.Memory   // each job's image and its places' shared regions
	bell   *os.File     // wakes it to launch a kernel in event mode
	users  atomic.Int32 // of those two, which its partitions may need after it has ended
	close  func() error
}

type cudaJob struct {
	name     string
	layout   *executor.Layout
	number   int
	sharedAt []int        // by place
	open     atomic.Int32 // partitions that are not yet closed
	vacant   chan int     // places whose kernels have left the device
}

// load starts a worker-cuda and has it prepare for the jobs.
func (c CUDA) load(ctx context.Context, jobs []Job) (*cudaChild, error) {
	cmd, err := c.command(ctx)
	if err != nil {
		return nil, err
	}
	layouts, tables, tableBytes, err := layJobs(jobs)
	if err != nil {
		return nil, err
	}
	defer func() { _ = tables.Close() }() // the device has them by then
	w, load := &cudaChild{device: c.Device}, Load{TableBytes: tableBytes}
	for i, job := range jobs {
		w.add(&load, job, layouts[i])
	}
	rings, memory, err := share("rings", load.RingBytes)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rings.Close() }() // the mappings outlast it
	for i, l := range layouts {
		l.Fill(shm.Image, memory[load.Stages[i].ImageAt:])
	}
	w.memory = memory
	w.users.Store(1)
	if w.bell, err = newBell(); err == nil {
		w.child, err = startChild(c.Name(), cmd, rings, tables, w.bell)
	}
	if err != nil {
		w.drop()
		return nil, err
	}
	w.close = sync.OnceValue(func() error {
		defer w.drop()
		return w.explain(w.finish())
	})
	if _, err = greet(ctx, w.child); err == nil {
		err = ask(ctx, w.child, load)
	}
	if err != nil {
		_ = w.close() // the cause is in hand
		return nil, err
	}
	return w, nil
}

// add gives a job its places, at the end of the file of rings.
func (w *cudaChild) add(load *Load, job Job, l *executor.Layout) {
	reserve := func(bytes int) int {
		load.RingBytes += wholePages(bytes)
		return load.RingBytes - wholePages(bytes)
	}
	j := &cudaJob{name: job.Name, layout: l, number: len(w.jobs), vacant: make(chan int, job.Copies)}
	for place := range job.Copies {
		j.sharedAt = append(j.sharedAt, reserve(l.Shared))
		j.vacant <- place
	}
	w.jobs = append(w.jobs, j)
	stage := StageLoad{
		Name: job.Name, Program: Program(job.Graph.Code, "device.cu"), Kernels: blockShapes(l), Events: events(l),
		SharedAt: j.sharedAt, ImageAt: reserve(l.Image), ImageBytes: l.Image, HeapBytes: l.Heap,
	}
	load.Stages = append(load.Stages, stage)
}

func (w *cudaChild) drop() {
	if w.users.Add(-1) == 0 {
		_, _ = unix.Munmap(w.memory), w.bell.Close() // neither has anything to lose
	}
}

// death returns how the child ended, or nil if it has not.
func (w *cudaChild) death() error { return w.explain(w.ended()) }

func (w *cudaChild) explain(death error) error {
	if hang := w.hang.Load(); hang != nil && death != nil {
		return *hang
	}
	return death
}

// start waits for closed partitions to leave, since one that hangs would take the new one with it.
func (w *cudaChild) start(ctx context.Context, j *cudaJob) (*executor.Instance, error) {
	if int(j.open.Add(1)) > len(j.sharedAt) {
		j.open.Add(-1)
		return nil, fmt.Errorf("GPU %d was prepared for %d partitions of the stage, and they all run", w.device, len(j.sharedAt))
	}
	if left := w.left.Load(); left != nil {
		select {
		case <-*left:
		case <-ctx.Done():
			j.open.Add(-1)
			return nil, ctx.Err()
		}
	}
	place := <-j.vacant
	w.users.Add(1)
	return w.startAt(ctx, j, place, func() error {
		w.vacate(ctx, j, place)
		j.open.Add(-1)
		return w.death()
	})
}

// startAt calls release when the partition is closed, or if it does not start.
func (w *cudaChild) startAt(ctx context.Context, j *cudaJob, place int, release func() error) (*executor.Instance, error) {
	shared := w.shared(j, place)
	clear(shared)
	j.layout.Fill(shm.Shared, shared)
	if err := w.order(ctx, Order{Stage: j.number, Place: place, Run: true}); err != nil {
		_ = release() // the cause is in hand
		return nil, err
	}
	k := newLink(j.layout, shared, host{exited: w.exited, death: w.death, rouse: w.ring, dismiss: func() {}, release: release})
	return k.partition(ctx, newPoller(k))
}

func (w *cudaChild) shared(j *cudaJob, place int) shm.Memory {
	return w.memory[j.sharedAt[place]:][:j.layout.Shared]
}

func (w *cudaChild) ring() { _, _ = w.bell.Write(binary.NativeEndian.AppendUint64(nil, 1)) } // its count cannot fill

// vacate returns at once: the kernels may have a round to finish, which only a later partition need wait for.
func (w *cudaChild) vacate(ctx context.Context, j *cudaJob, place int) {
	left, ordered := make(chan struct{}), make(chan struct{})
	earlier := w.left.Swap(&left)
	go func() {
		_ = w.order(ctx, Order{Stage: j.number, Place: place}) // a failure ends the child, which each partition sees
		close(ordered)
	}()
	go func() {
		w.watchLeaving(j, place, ordered)
		w.drop()
		j.vacant <- place
		if earlier != nil {
			<-*earlier
		}
		close(left)
	}()
}

// watchLeaving returns once left is closed. Meanwhile it kills the child if a kernel that was told to stop
// has work in hand and does not get on with it: nothing else takes a kernel off a device.
func (w *cudaChild) watchLeaving(j *cudaJob, place int, left <-chan struct{}) {
	l, shared := j.layout, w.shared(j, place)
	for pulse := l.Pulse(shared); ; {
		select {
		case <-left:
			return
		case <-time.After(hungAfter):
		}
		before := pulse
		if pulse = l.Pulse(shared); pulse != before {
			continue
		}
		for i := range l.Plans {
			if s := signsOf(l, i); s.Runs(shared) && s.HasInput(shared) {
				hang := InStage(j.name, fmt.Errorf("the cuda executor was killed, because kernel %s hung", l.Graph.Kernels[i].Name))
				w.hang.CompareAndSwap(nil, &hang)
				w.kill()
			}
		}
	}
}

// order outlasts ctx, because giving one up would end every partition on the device.
func (w *cudaChild) order(ctx context.Context, o Order) error {
	w.talk.Lock()
	defer w.talk.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), orderTimeout)
	defer cancel()
	err := ask(ctx, w.child, o)
	if errors.Is(err, context.DeadlineExceeded) {
		return silent(w.child, orderTimeout)
	}
	return w.explain(err)
}
