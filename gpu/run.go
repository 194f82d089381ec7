package gpu

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/ringbus/ringbus/internal/backend/accel"
)

// guardValue fills the guards. It is an unlikely float and an unlikely integer.
const guardValue = 0xdb

// run is one checked execution. From its queueing on, only its job uses it.
type run struct {
	function  *Function
	arguments []argument
	queuedAt  time.Time
	result    Result

	sample      sample
	temporaries []*allocation
}

// perform is the run's job.
func (r *run) perform(j *job) error {
	a, e, began := r.function.owner, &r.result.Execution, time.Now()
	err := r.steps(j)
	for _, b := range r.temporaries {
		err = cmp.Or(err, a.memory.returnTemporary(j, b, e.Reuse))
	}
	s := &r.sample
	s.began, s.queued, s.elapsed = began, began.Sub(r.queuedAt), time.Since(began)
	if err != nil {
		err = fmt.Errorf("function %s, execution %s: %w", e.Kernel, e.ID, err)
	}
	a.history.addRun(*s, err)
	if r.result.Elapsed = s.elapsed; e.Profile {
		r.result.Timing = &Timing{Queued: s.queued, Upload: s.up.time, Function: s.function, Download: s.down.time}
	}
	return err
}

func (r *run) steps(j *job) error {
	a, debug := r.function.owner, r.result.Execution.Debug
	if err := a.unusable(); err != nil {
		return err
	}
	handle, err := r.function.handle(j)
	if err != nil {
		return err
	}
	values := make([][]byte, len(r.arguments))
	for i := range r.arguments {
		if values[i], err = r.place(j, &r.arguments[i]); err != nil {
			return fmt.Errorf("%s: %w", r.function.label(i), err)
		}
	}
	if debug {
		a.session.Load().Printed() // by earlier runs
		if err := r.eachGuard(func(at uint64, _ string) error { return a.memory.fill(j, at, guardBytes, guardValue) }); err != nil {
			return err
		}
	}
	j.withoutCallerMemory(func() { err = r.launch(j, handle, values) })
	if debug {
		err = r.inspect(j, err)
	}
	if r.sample.failed = err != nil && !errors.Is(err, j.ctx.Err()) && !errors.Is(err, ErrCanceled); err != nil {
		return err
	}
	return r.download(j)
}

// place puts an argument on the device, and returns what the function is passed for it.
func (r *run) place(j *job, arg *argument) (value []byte, err error) {
	switch arg.form {
	case byValue:
		return arg.host, nil
	case onDevice:
		return binary.NativeEndian.AppendUint64(nil, arg.span.at()), arg.span.allocation.freed
	}
	m, size := r.function.owner.memory, uint64(len(arg.host))
	b, used, err := m.takeTemporary(j, size, r.result.Execution.Reuse)
	if err != nil {
		return nil, err
	}
	r.temporaries, arg.span = append(r.temporaries, b), span{m, b, 0, size}
	if arg.form&uploaded != 0 {
		var moved traffic
		moved, err = m.transfer(j, accel.Write, b.at, arg.host)
		r.sample.up.add(moved)
	} else if used {
		err = m.fill(j, b.at, size, 0)
	}
	return binary.NativeEndian.AppendUint64(nil, b.at), err
}

func (r *run) launch(j *job, handle uint64, values [][]byte) error {
	e := &r.result.Execution
	ctx, cancel := context.WithTimeoutCause(j.epoch.ctx, e.Timeout, overrunError(e.Timeout))
	defer cancel()
	request := accel.Message{A: handle, Payload: accel.Pack(e.Grid.words(), e.Block.words(), uint32(e.SharedBytes), values)}
	if e.Profile {
		request.B = 1
	}
	reply, err := r.function.owner.call(ctx, accel.Launch, request)
	r.sample.ran, r.sample.function = true, time.Duration(reply.A)
	return err
}

type overrunError time.Duration

func (e overrunError) Error() string {
	return fmt.Sprintf("%v after %v, so its executor was ended", ErrTimeout, time.Duration(e))
}

func (overrunError) Unwrap() error { return ErrTimeout }

func (r *run) download(j *job) error {
	for _, arg := range r.arguments {
		if arg.form&downloaded != 0 {
			moved, err := arg.span.memory.transfer(j, accel.Read, arg.span.at(), arg.host)
			if r.sample.down.add(moved); err != nil {
				return err
			}
		}
	}
	return nil
}

// inspect adds what Debug asks for to a launch's outcome. A failure has no result, so it carries the output itself.
func (r *run) inspect(j *job, err error) error {
	a, guard := r.function.owner, make([]byte, guardBytes)
	if err == nil {
		err = r.eachGuard(func(at uint64, place string) error {
			_, err := a.memory.transfer(j, accel.Read, at, guard)
			if err == nil && bytes.Count(guard, []byte{guardValue}) < guardBytes {
				err = fmt.Errorf("it wrote %s", place)
			}
			return err
		})
	}
	if r.result.Output = a.session.Load().Printed(); err != nil && r.result.Output != "" {
		return fmt.Errorf("%w; it printed:\n%s", err, r.result.Output)
	}
	return err
}

// eachGuard visits the guards of each pointer. Those of a buffer's slice lie around the whole buffer.
func (r *run) eachGuard(visit func(at uint64, place string) error) error {
	for i, arg := range r.arguments {
		if arg.form == byValue {
			continue
		}
		b, label := arg.span.allocation, r.function.label(i)
		end := b.at + arg.span.bytes
		if arg.form == onDevice {
			end = b.at + b.bytes
		}
		if err := cmp.Or(visit(b.at-guardBytes, "before the start of "+label), visit(end, "past the end of "+label)); err != nil {
			return err
		}
	}
	return nil
}
