package bench

import (
	"os"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

func processor() string {
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cores, _ := proc.CPUInfo(); len(cores) > 0 {
			return cores[0].ModelName
		}
	}
	return ""
}

func usageOf(pid int) (total usage) {
	all, _ := procfs.AllProcs() // with none, nothing is measured
	for _, p := range all {
		stat, err := p.Stat()
		if err != nil || p.PID != pid && stat.PPID != pid {
			continue
		}
		// This is the clock of clock_getcpuclockid. The times in /proc move in steps of 10 ms.
		var cpu unix.Timespec
		if unix.ClockGettime(int32(^p.PID<<3|2), &cpu) != nil {
			cpu = unix.NsecToTimespec(int64(stat.CPUTime() * 1e9))
		}
		total.cpu += time.Duration(cpu.Nano())
		total.mebibytes += float64(stat.ResidentMemory()) / (1 << 20)
	}
	return total
}

// preciseTimer sleeps for microseconds, where time.Sleep would take a millisecond. Unlike
// a system call or a spin, it leaves the thread free to flush what was just sent.
type preciseTimer struct {
	fd    int
	timer *os.File
}

func newPreciseTimer() (preciseTimer, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	return preciseTimer{fd, os.NewFile(uintptr(fd), "timer")}, err
}

func (t preciseTimer) sleep(length time.Duration) error {
	if length <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(length))}, nil); err != nil {
		return err
	}
	var expiries [8]byte
	_, err := t.timer.Read(expiries[:])
	return err
}

func (t preciseTimer) close() { _ = t.timer.Close() } // nothing was written
