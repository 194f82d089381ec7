package cuda

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/devicert"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// session keeps a worker-cuda on a device. A fault or a hang there ends every instance, and the next Start replaces it.
type session struct {
	Backend
	current chan *deviceProcess // also a lock on the rest: take the process out to use or replace it, then put one back
	stages  []executor.Stage    // each with its oldest graph
	graphs  []stageGraph        // oldest first
	closed  bool
}

// Start runs g in a worker-cuda of its own.
func (b Backend) Start(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	process, err := b.load(ctx, []executor.Stage{{Graph: g, MaxInstances: 1}}, []*executor.Graph{g})
	if err != nil {
		return nil, err
	}
	return process.startAt(ctx, process.stages[0], 0, g, func() error {
		process.RequestExit()
		process.killIfHung(process.stages[0], 0, process.Exited())
		return process.close()
	})
}

// Open compiles the stages, or finds them in the cache, uploads their tables and sets aside the
// memory that they start with. It refuses them unless the device holds every instance at once. No kernel runs until a Start.
func (b Backend) Open(ctx context.Context, stages []executor.Stage) (executor.Session, error) {
	s := &session{Backend: b, stages: slices.Clone(stages), current: make(chan *deviceProcess, 1)}
	for i, stage := range stages {
		s.graphs = append(s.graphs, stageGraph{i, stage.Graph, stage.Graph})
	}
	process, err := s.loadAll(ctx)
	if err != nil {
		return nil, err
	}
	s.current <- process
	return s, nil
}

func (s *session) Close() error {
	process := <-s.current
	defer func() { s.current <- process }()
	s.closed = true
	return process.close()
}

// Start runs g in one of its stage's slots, with empty state.
func (s *session) Start(ctx context.Context, g *executor.Graph) (*executor.Instance, error) {
	for retried := false; ; retried = true {
		process, stage, err := s.processFor(ctx, g)
		if err != nil {
			return nil, err
		}
		instance, err := process.start(ctx, process.stages[stage], g)
		process.unref()
		// Try once more if the process was already dying of another instance's fault.
		if err == nil || retried || process.exitErr() == nil {
			return instance, err
		}
	}
}

// Renew kills the worker-cuda, with any instance that still runs in it. The next Start begins another.
func (s *session) Renew() {
	process := <-s.current
	defer func() { s.current <- process }()
	process.Kill()
	<-process.Exited()
}

// processFor returns a live process and the stage of g. The caller must unref the process.
func (s *session) processFor(ctx context.Context, g *executor.Graph) (*deviceProcess, int, error) {
	process, err := s.takeLiveProcess(ctx)
	if err != nil {
		return nil, 0, err
	}
	defer func() { s.current <- process }()
	at := s.find(g)
	if at < 0 {
		return nil, 0, executor.ErrUnknownGraph
	}
	process.refs.Add(1)
	return process, s.graphs[at].stage, nil
}

// takeLiveProcess takes the current process, after replacing it if it has ended. Unless that fails, the caller must put it back.
func (s *session) takeLiveProcess(ctx context.Context) (*deviceProcess, error) {
	var process *deviceProcess
	select {
	case process = <-s.current:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s.closed {
		s.current <- process
		return nil, errors.New("the backend was closed")
	}
	if process.exitErr() == nil {
		return process, nil
	}
	next, err := s.loadAll(ctx)
	if err != nil {
		s.current <- process
		return nil, fmt.Errorf("replacing the cuda executor: %w", err)
	}
	_ = process.close() // its instances report why it ended
	return next, nil
}

// requestTimeout is for a wedged driver. A kernel that hangs is given up on sooner, and by name.
const requestTimeout = 2 * time.Minute

// deviceProcess is one worker-cuda. It has a slot, with its memory, for each instance that may run at once.
type deviceProcess struct {
	*child.Process
	device     int
	stages     []*loadedStage
	requesting sync.Mutex                    // held from a request to its reply
	stopsDone  atomic.Pointer[chan struct{}] // closed once the instances closed so far have left the device
	hang       atomic.Pointer[error]         // why it was killed
	tables     deviceTables

	memory  shm.Memory   // each stage's image, and its slots' shared regions
	eventFD *os.File     // wakes it to launch a kernel in event mode
	refs    atomic.Int32 // to memory and eventFD, which its instances may need after it has ended
	close   func() error
}

type loadedStage struct {
	StageLoad
	layout    *executor.Layout
	number    int
	open      atomic.Int32 // instances that are not yet closed
	freeSlots chan int     // slots whose kernels have left the device
}

// load starts a worker-cuda and has it prepare for the stages, whose graphs it knows by the given keys.
func (b Backend) load(ctx context.Context, stages []executor.Stage, keys []*executor.Graph) (*deviceProcess, error) {
	layouts, tables, tableBytes, err := child.LayOut(stages, executor.TableSet{OnDevice: true})
	if err != nil {
		return nil, err
	}
	defer func() { _ = tables.Close() }() // the device has them by then
	p, load := &deviceProcess{device: b.Device}, LoadRequest{TableBytes: tableBytes}
	for i, stage := range stages {
		p.addStage(&load, stage, layouts[i])
	}
	p.tables.stagingAt, p.tables.versions = load.RingBytes, map[*executor.Graph]version{}
	if tableBytes > 0 { // otherwise no revision has any
		load.RingBytes += stagingBytes
	}
	rings, memory, err := child.SharedMemory("rings", load.RingBytes)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rings.Close() }() // the mappings outlast it
	for i, l := range layouts {
		l.Fill(shm.Image, memory[load.Stages[i].ImageAt:])
	}
	p.memory, p.tables.staging = memory, memory[p.tables.stagingAt:]
	p.refs.Store(1)
	if p.eventFD, err = child.NewEventFD(); err == nil {
		p.Process, _, err = StartChild(ctx, b.serveArgs(), load.streams(), rings, tables, p.eventFD)
	}
	if err != nil {
		p.unref()
		return nil, err
	}
	p.close = sync.OnceValue(func() error {
		defer p.unref()
		return p.explainKill(p.Close())
	})
	var reply Reply
	if err := p.Ask(ctx, load, &reply); err != nil {
		_ = p.close() // err is the cause
		return nil, err
	}
	p.tables.region, p.tables.blocks = reply.Address, []*tableBlock{{address: reply.Address, bytes: tableBytes}}
	p.tables.add(p.tables.blocks[0], keys, layouts)
	return p, nil
}

// addStage reserves a stage's image and slots at the end of the file of rings.
func (p *deviceProcess) addStage(load *LoadRequest, stage executor.Stage, l *executor.Layout) {
	reserve := func(bytes int) int {
		load.RingBytes += child.WholePages(bytes)
		return load.RingBytes - child.WholePages(bytes)
	}
	s := &loadedStage{layout: l, number: len(p.stages), freeSlots: make(chan int, stage.MaxInstances)}
	s.Name, s.Program, s.Kernels = stage.Name, devicert.Program(stage.Graph.Code, "device.cu"), blockShapes(l)
	for i := range l.Graph.Kernels {
		if l.Graph.Kernels[i].Options.Mode == lang.Event {
			s.Events = append(s.Events, child.NewKernelMonitor(l, i))
		}
	}
	for slot := range stage.MaxInstances {
		s.SharedAt = append(s.SharedAt, reserve(l.Shared))
		s.freeSlots <- slot
	}
	s.ImageAt, s.ImageBytes, s.HeapBytes = reserve(l.Image), l.Image, l.Heap
	p.stages, load.Stages = append(p.stages, s), append(load.Stages, s.StageLoad)
}

func (p *deviceProcess) unref() {
	if p.refs.Add(-1) == 0 {
		_, _ = unix.Munmap(p.memory), p.eventFD.Close() // neither has anything to lose
	}
}

// exitErr returns how the child ended, or nil if it has not.
func (p *deviceProcess) exitErr() error { return p.explainKill(p.Ended()) }

// explainKill replaces an exit error by the hang for which the child was killed, if there was one.
func (p *deviceProcess) explainKill(exitErr error) error {
	if hang := p.hang.Load(); hang != nil && exitErr != nil {
		return *hang
	}
	return exitErr
}

// start runs an instance in a free slot. It first waits for closed instances to leave the device, since one that hangs has
// the process killed, and would take the new one with it.
func (p *deviceProcess) start(ctx context.Context, s *loadedStage, g *executor.Graph) (*executor.Instance, error) {
	if int(s.open.Add(1)) > len(s.SharedAt) {
		s.open.Add(-1)
		return nil, fmt.Errorf("GPU %d was prepared for %d partitions of the stage, and they all run", p.device, len(s.SharedAt))
	}
	if err := p.awaitStops(ctx); err != nil {
		s.open.Add(-1)
		return nil, err
	}
	slot := <-s.freeSlots
	p.refs.Add(1)
	return p.startAt(ctx, s, slot, g, func() error {
		p.stopAsync(ctx, s, slot)
		s.open.Add(-1)
		return p.exitErr()
	})
}

// awaitStops returns once the instances that were closed so far have left the device.
func (p *deviceProcess) awaitStops(ctx context.Context) error {
	if stopsDone := p.stopsDone.Load(); stopsDone != nil {
		select {
		case <-*stopsDone:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// startAt runs an instance in the given slot. It calls release when the instance is closed, or if it does not start.
func (p *deviceProcess) startAt(ctx context.Context, s *loadedStage, slot int, g *executor.Graph, release func() error) (*executor.Instance, error) {
	shared := p.shared(s, slot)
	clear(shared)
	s.layout.Fill(shm.Shared, shared)
	if _, err := p.request(ctx, RunRequest{Stage: s.number, Slot: slot, Run: true}); err != nil {
		_ = release() // err is the cause
		return nil, err
	}
	data, err := p.tables.acquire(g)
	if err != nil { // it was retired meanwhile
		_ = release() // err is the cause
		return nil, err
	}
	kernels := child.Kernels{Layout: s.layout, Shared: shared, Exited: p.Exited(), Ended: p.exitErr, Wake: p.wake, OnStop: func() {}, Release: release}
	kernels.Data = data
	kernels.Load = func(_ context.Context, next *executor.Graph) (child.Data, error) {
		if err := p.exitErr(); err != nil { // only the process that replaced it was given next
			return child.Data{}, err
		}
		return p.tables.acquire(next)
	}
	kernels.Allocate = func(ctx context.Context, bytes int) (shm.Address, error) {
		reply, err := p.request(ctx, RunRequest{Stage: s.number, Slot: slot, GrowBytes: bytes})
		if reply.Refusal != "" {
			err = fmt.Errorf("%w: %s", executor.ErrNoMemory, reply.Refusal)
		}
		return shm.Grown.At(int(reply.Address)), err
	}
	return kernels.PollingInstance(ctx)
}

func (p *deviceProcess) shared(s *loadedStage, slot int) shm.Memory {
	return p.memory[s.SharedAt[slot]:][:s.layout.Shared]
}

func (p *deviceProcess) wake() { _, _ = p.eventFD.Write(binary.NativeEndian.AppendUint64(nil, 1)) } // its count cannot fill

// stopAsync stops the instance in a slot, and frees the slot once its kernels have left the device. It returns at once: they
// may have a round to finish, which only a later start need wait for.
func (p *deviceProcess) stopAsync(ctx context.Context, s *loadedStage, slot int) {
	stopsDone, stopped := make(chan struct{}), make(chan struct{})
	earlier := p.stopsDone.Swap(&stopsDone)
	go func() {
		_, _ = p.request(ctx, RunRequest{Stage: s.number, Slot: slot}) // a failure ends the child, which each partition sees
		close(stopped)
	}()
	go func() {
		p.killIfHung(s, slot, stopped)
		p.unref()
		s.freeSlots <- slot
		if earlier != nil {
			<-*earlier
		}
		close(stopsDone)
	}()
}

// killIfHung returns once stopped is closed. Meanwhile it kills the child if a kernel that was told to stop has input and
// makes no progress: nothing else takes a kernel off a device.
func (p *deviceProcess) killIfHung(s *loadedStage, slot int, stopped <-chan struct{}) {
	l, shared := s.layout, p.shared(s, slot)
	for heartbeat := l.Heartbeat(shared); ; {
		select {
		case <-stopped:
			return
		case <-time.After(child.HangTimeout):
		}
		before := heartbeat
		if heartbeat = l.Heartbeat(shared); heartbeat != before {
			continue
		}
		for i := range l.Plans {
			if m := child.NewKernelMonitor(l, i); m.Running(shared) && m.HasInput(shared) {
				hang := executor.InStage(s.Name, fmt.Errorf("the cuda executor was killed, because kernel %s hung", l.Graph.Kernels[i].Name))
				p.hang.CompareAndSwap(nil, &hang)
				p.Kill()
			}
		}
	}
}

// request has worker-cuda carry out a request. It ignores the end of ctx, because giving up kills the child and
// with it every instance on the device.
func (p *deviceProcess) request(ctx context.Context, r RunRequest) (reply Reply, err error) {
	p.requesting.Lock()
	defer p.requesting.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	err = p.Ask(ctx, r, &reply)
	if errors.Is(err, context.DeadlineExceeded) {
		return reply, timeoutError(p.Path(), requestTimeout)
	}
	return reply, p.explainKill(err)
}
