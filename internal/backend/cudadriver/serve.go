//go:build cuda

// Package cudadriver is the inside of worker-cuda. It keeps a worker's kernels resident on a GPU, in the protocol of package
// cuda, and runs the functions of package gpu, in the protocol of package accel.
//
// Only worker-cuda may import it: a program that does will not start without an NVIDIA driver.
package cudadriver

import (
	"encoding/json"
	"fmt"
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
	// The driver and the compiler can block for long, so another goroutine watches for the end of the standard input.
	s := &session{requests: make(chan json.RawMessage, 1), replies: json.NewEncoder(os.NewFile(repliesFile, "replies"))}
	inputClosed := make(chan struct{})
	go func() {
		s.listen()
		close(inputClosed)
	}()
	ended := make(chan error, 1)
	go func() { ended <- s.run(ordinal) }()
	select {
	case err := <-ended:
		return err
	case <-inputClosed:
	}
	select {
	case err := <-ended:
		return err
	case <-time.After(stopGrace):
		return nil
	}
}

type session struct {
	requests chan json.RawMessage // the worker has at most one unanswered
	replies  *json.Encoder
}

// listen returns when the standard input ends, however it does.
func (s *session) listen() {
	defer close(s.requests)
	for input := json.NewDecoder(os.Stdin); ; {
		var request json.RawMessage
		if input.Decode(&request) != nil {
			return
		}
		s.requests <- request
	}
}

// run follows the protocol in package cuda until the requests end.
func (s *session) run(ordinal int) error {
	runtime.LockOSThread() // a context belongs to a thread
	d, err := openDevice(ordinal)
	if err != nil {
		return err
	}
	reply(s, cuda.Hello{Version: cuda.Version(), GPU: d.GPU})
	request, open := <-s.requests
	if !open {
		return nil
	}
	var load cuda.LoadRequest
	if err := json.Unmarshal(request, &load); err != nil {
		return fmt.Errorf("reading the worker's request: %w", err)
	}
	sc, err := d.load(load)
	if err != nil {
		return err
	}
	reply(s, struct{}{})
	return s.serveRequests(sc)
}

func (s *session) serveRequests(sc *scheduler) (err error) {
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
		case request, open := <-s.requests:
			if !open {
				return sc.stop(sc.running()...)
			}
			var run cuda.RunRequest
			if err := json.Unmarshal(request, &run); err != nil {
				return fmt.Errorf("reading the worker's request: %w", err)
			}
			if err = sc.handle(run); err == nil {
				reply(s, struct{}{})
			}
		}
	}
	return err
}

// reply fails only if the worker is gone, and then the requests end too.
func reply[Reply cuda.Hello | struct{}](s *session, r Reply) { _ = s.replies.Encode(r) }
