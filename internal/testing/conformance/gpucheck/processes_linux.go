package main

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const pollInterval = 10 * time.Millisecond

// becomeSubreaper keeps every process that a step starts among this one's descendants, whatever group or session it moves to.
func becomeSubreaper() error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
}

// descendants returns parents before their children, and leaves out one child by its id.
func descendants(except int) []procfs.ProcStat {
	children := map[int][]procfs.ProcStat{}
	all, _ := procfs.AllProcs() // the kit's tests fail too if there is no /proc
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && p.PID != except { // it may have ended meanwhile
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	found := children[os.Getpid()]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return found
}

// killDescendants kills and reaps all descendants but one child. One that is stuck in the driver may outlast the timeout.
func killDescendants(except int, timeout time.Duration) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(pollInterval) {
		left := descendants(except)
		if len(left) == 0 {
			return nil
		}
		for _, p := range left {
			_ = unix.Kill(p.PID, unix.SIGKILL)               // it may have ended meanwhile
			_, _ = unix.Wait4(p.PID, nil, unix.WNOHANG, nil) // it fails until the process is this one's child
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("process %d (%s) was killed and has not ended", left[0].PID, left[0].Comm)
		}
	}
}

// dumpDescendants lists the step's processes in the log, and has each Go program write its stacks and cursors to
// $RINGBUS_DUMP_DIR. Nothing is killed meanwhile, because the others would react to that. The probe prints its stacks and
// exits.
func (r *stepRun) dumpDescendants() {
	fmt.Fprintf(r.log, "\nThe step's processes:\n%7s %7s %5s %7s  %s\n", "PID", "PARENT", "STATE", "CPU s", "COMMAND")
	var asked []int
	for _, p := range descendants(r.idleExecutor) {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.PID)) // it may have ended meanwhile
		fmt.Fprintf(r.log, "%7d %7d %5s %7.1f  %.200s\n", p.PID, p.PPID, p.State, p.CPUTime(), strings.Join(strings.Fields(strings.ReplaceAll(string(command), "\x00", " ")), " "))
		if _, err := buildinfo.ReadFile(fmt.Sprintf("/proc/%d/exe", p.PID)); err == nil && p.State != "T" {
			asked = append(asked, p.PID)
		}
	}
	for _, id := range asked {
		_ = unix.Kill(id, unix.SIGQUIT)
	}
	for deadline := time.Now().Add(r.scaled(grace)); len(asked) > 0 && time.Now().Before(deadline); time.Sleep(pollInterval) {
		asked = slices.DeleteFunc(asked, func(id int) bool {
			_, err := os.Stat(filepath.Join(r.temp, fmt.Sprint(id, "-stacks.log")))
			return err == nil || unix.Kill(id, 0) != nil
		})
	}
}
