package soak

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// process is a server or a worker, across its restarts. Only one fault acts on it at a time.
type process struct {
	*soak
	name, role string
	arguments  []string
	link       *link // a worker's

	cmd         *exec.Cmd
	exited      chan struct{}
	id          atomic.Int64 // for other faults, which must not touch cmd
	endExpected atomic.Bool  // its end is the test's doing
	owns        atomic.Int64 // a worker's partitions; negative until it is ready
}

func (p *process) start() {
	cmd, exited := exec.Command(p.program, p.arguments...), make(chan struct{})
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), roleVariable+"="+p.role), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	printed, err := cmd.StderrPipe()
	p.check(err)
	cmd.Stdout = cmd.Stderr
	p.check(cmd.Start())
	p.cmd, p.exited = cmd, exited
	p.id.Store(int64(cmd.Process.Pid))
	p.endExpected.Store(false)
	p.owns.Store(-1)
	go func() {
		defer close(exited)
		last := ""
		for lines := bufio.NewScanner(printed); lines.Scan(); {
			last = lines.Text()
			p.log.Printf("%s: %s", p.name, last)
			var owned int64
			if _, err := fmt.Sscanf(last, ownsFormat, &owned); err == nil {
				p.owns.Store(owned)
			}
		}
		if _ = cmd.Wait(); !p.endExpected.Load() {
			p.abort(fmt.Errorf("%s ended by itself (%s): %s", p.name, cmd.ProcessState, last))
		}
	}()
}

func (p *process) signal(s syscall.Signal) {
	p.log.Printf("test: %s to %s", s, p.name)
	_ = p.cmd.Process.Signal(s) // an early end is reported where it is seen
}

func (p *process) kill() {
	p.endExpected.Store(true)
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// terminate asks a worker to drain, which must succeed whatever else is going on.
func (p *process) terminate() {
	p.endExpected.Store(true)
	p.signal(syscall.SIGTERM)
	p.await(p.name+" has drained", func() bool {
		select {
		case <-p.exited:
			return true
		default:
			return false
		}
	})
	if state := p.cmd.ProcessState; !state.Success() {
		p.check(fmt.Errorf("after SIGTERM, %s ended with %s", p.name, state))
	}
}

// executors returns the ids of a worker's children that have mapped their rings, and so are no compilers.
func (p *process) executors() (ids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", p.id.Load()))
	for _, list := range lists {
		children, _ := os.ReadFile(list) // threads and children come and go
		for child := range strings.FieldsSeq(string(children)) {
			maps, _ := os.ReadFile("/proc/" + child + "/maps")
			program, _ := os.Readlink("/proc/" + child + "/exe")
			if id, err := strconv.Atoi(child); err == nil && program != p.program && strings.Contains(string(maps), "/memfd:") {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// stableAddress returns a free address below the ports that Linux hands out, so it stays free while its server is down.
func stableAddress() string {
	for {
		address := fmt.Sprintf("127.0.0.1:%d", 10000+rand.IntN(20000))
		if _, given := givenAddresses.LoadOrStore(address, true); given {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil {
			return address
		}
	}
}

var givenAddresses sync.Map
