//go:build cuda

// Package cudadriver is the inside of worker-cuda. It keeps a worker's kernels resident on a GPU, in the protocol of package
// cuda, and runs the functions of package gpu, in the protocol of package accel.
//
// Only worker-cuda may import it: a program that does will not start without an NVIDIA driver.
package cudadriver

import (
	"encoding/json"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/ringbus/ringbus/internal/backend/cuda"
)

// The files that the worker passes, as packages child and cuda number them.
const repliesFile, ringsFile, tablesFile, eventFDFile = 3, 4, 5, 6

const (
	// stopGrace is how long kernels have to return at the end. The process's exit ends those that do not.
	stopGrace = time.Second
	// faultPoll is how often the device is asked for a fault. Blocking on one would keep requests waiting too.
	faultPoll = 50 * time.Millisecond
)

// Serve runs the kernels of the worker that started this process on one GPU. It returns nil once
// the worker closes the standard input or dies, and otherwise the cause of a failure.
// Either way the process must then exit, which is what frees the device.
func Serve(ordinal int) error {
	input := json.NewDecoder(os.Stdin)
	receive := func() (r workerRequest, err error) {
		err = input.Decode(&r)
		return r, err
	}
	return serveUntilInputEnds(receive, stopGrace, func(requests <-chan workerRequest, replies io.Writer) error {
		d, err := openDevice(ordinal)
		if err != nil {
			return err
		}
		writeJSON(replies, cuda.Hello{Version: cuda.Version(), GPU: d.GPU})
		first, open := <-requests
		if !open {
			return nil
		}
		sc, err := d.load(first.LoadRequest)
		if err != nil {
			return err
		}
		writeJSON(replies, cuda.Reply{Address: uint64(sc.tables)})
		return sc.serve(requests, replies)
	})
}

// workerRequest holds either of the worker's requests: its first is a LoadRequest, and the rest are RunRequests.
type workerRequest struct {
	cuda.LoadRequest
	cuda.RunRequest
}

// serveUntilInputEnds returns what serve does. Once receive fails, it closes the requests and waits only for the grace period.
// Requests are read on a goroutine of their own, because the driver, the compiler or a user's function can block for ever.
func serveUntilInputEnds[Request any](receive func() (Request, error), grace time.Duration, serve func(<-chan Request, io.Writer) error) error {
	requests, ended := make(chan Request, 1), make(chan error, 2) // the caller has at most one request unanswered
	go func() {
		for request, err := receive(); err == nil; request, err = receive() {
			requests <- request
		}
		close(requests)
		time.Sleep(grace)
		ended <- nil
	}()
	go func() {
		runtime.LockOSThread() // a context belongs to a thread
		ended <- serve(requests, os.NewFile(repliesFile, "replies"))
	}()
	return <-ended
}

// writeJSON fails only if the caller is gone, and then the requests end too.
func writeJSON(replies io.Writer, reply any) { _ = json.NewEncoder(replies).Encode(reply) }

// serve starts and stops instances until the requests end. Between requests it launches event kernels and checks for faults.
func (sc *scheduler) serve(requests <-chan workerRequest, replies io.Writer) (err error) {
	woken, atOnce := watchEventFD(), make(chan struct{})
	close(atOnce)
	for polls := time.Tick(faultPoll); err == nil; {
		var again bool
		if again, err = sc.launchEventKernels(); err != nil {
			break
		}
		work := woken
		if again {
			work = atOnce
		}
		select {
		case <-work:
		case <-polls:
			err = sc.check()
		case request, open := <-requests:
			if !open {
				return sc.stop(sc.running()...)
			}
			var reply cuda.Reply
			if reply, err = sc.handle(request.RunRequest); err == nil {
				writeJSON(replies, reply)
			}
		}
	}
	return err
}
