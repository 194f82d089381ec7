package main

import (
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// stepRun is one step, from its start to its end.
type stepRun struct {
	*check
	log   *os.File // all that its programs print
	temp  string   // their temporary files, and their dumps
	env   []string
	lanes chan struct{} // the check's, unless the step wants fewer

	note    string // for its line in the summary
	figures []result
}

func (c *check) begin(s step) (*stepRun, error) {
	r := &stepRun{check: c, lanes: c.lanes, temp: filepath.Join(c.work, "tmp", s.name)}
	r.env = append(os.Environ(), "TMPDIR="+r.temp, "RINGBUS_DUMP_DIR="+r.temp,
		"RINGBUS_TEST_BACKENDS="+c.backend, "RINGBUS_TEST_DATA="+c.inKit("data"), "RINGBUS_TEST_MODELS="+c.inKit("models"),
		"RINGBUS_CUDA_EXECUTOR="+c.inKit("worker-cuda"))
	err := errors.Join(os.MkdirAll(r.temp, 0o700), os.MkdirAll(c.logs(), 0o700))
	if err == nil {
		r.log, err = os.OpenFile(filepath.Join(c.logs(), s.name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	}
	return r, err
}

// prepare returns a command for one of the kit's programs. It has a process group of its
// own, so that a terminal's interrupt reaches only the check, which asks for stacks first.
func (r *stepRun) prepare(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(r.inKit(program), args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = r.kit, r.env, r.log, r.log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// start returns once a lane is free and the program has it. The channel gives the program's outcome.
func (r *stepRun) start(ctx context.Context, program string, args ...string) <-chan error {
	outcome := make(chan error, 1)
	r.lanes <- struct{}{} // the end of ctx frees every lane
	go func() {
		defer func() { <-r.lanes }()
		outcome <- runUntilDone(ctx, r.prepare(program, args...))
	}()
	return outcome
}

func (r *stepRun) command(ctx context.Context, program string, args ...string) error {
	return <-r.start(ctx, program, args...)
}

// runUntilDone runs a command. If ctx ends first it leaves the command running, so that its stacks can be taken.
func runUntilDone(ctx context.Context, cmd *exec.Cmd) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	fmt.Fprintln(cmd.Stderr, "$", filepath.Base(cmd.Path), strings.Join(cmd.Args[1:], " "))
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

var testName = regexp.MustCompile(`(?m)^(Test|Example)\w*$`)

// tests gives each test of a program a process, so that one which hangs or crashes leaves the others' results.
func tests(program, match, except string) action {
	return func(ctx context.Context, r *stepRun) error {
		var listed strings.Builder
		list := r.prepare(program, "-test.list="+match)
		list.Stdout = &listed
		if err := runUntilDone(ctx, list); err != nil {
			return err
		}
		var names []string
		var outcomes []<-chan error
		for _, name := range testName.FindAllString(listed.String(), -1) {
			if ctx.Err() == nil && (except == "" || !regexp.MustCompile(except).MatchString(name)) {
				names, outcomes = append(names, name), append(outcomes, r.start(ctx, program, "-test.v", "-test.parallel=1", "-test.run=^"+name+"$"))
			}
		}
		var failures []error
		for i, outcome := range outcomes {
			if <-outcome != nil {
				failures = append(failures, errors.New(names[i]))
			}
		}
		passed := strings.Count(r.printed(), "\n--- PASS")
		if r.note = fmt.Sprint(passed, " passed"); passed == 0 {
			failures = append(failures, errors.New("no test passed"))
		}
		return errors.Join(context.Cause(ctx), errors.Join(failures...))
	}
}

// printed returns the log so far. If that cannot be read, whatever is sought in it is reported missing.
func (r *stepRun) printed() string {
	text, _ := os.ReadFile(r.log.Name())
	return string(text)
}

// attachLogs moves the files named *.log from the step's temporary folder to the end of its log.
func (r *stepRun) attachLogs() {
	_ = filepath.WalkDir(r.temp, func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Ext(path) == ".log" {
			text, err := os.ReadFile(path)
			if fmt.Fprintf(r.log, "\n==> %s <==\n%s", filepath.Base(path), text); err == nil {
				_ = os.Remove(path) // or else it is only attached again
			}
		}
		return nil
	})
}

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
