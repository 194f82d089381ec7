package main

import (
	"strings"
	"syscall"
	"testing"
)

func TestCtlNamesAWorkerThatIsFrozen(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	file := writeFile(t, "means.yaml", strings.Replace(stagedMeans, "lease: 1s", "lease: 10m", 1))
	first := start(t, workerCommand(file, "--backend", "go", "--data", t.TempDir(), "--max-partitions", "1"))
	url := first.awaitOutput(`NATS +(\S+)`)
	second := start(t, workerCommand(file, "--backend", "go", "--server", url))
	name := second.awaitOutput(`leasing partitions" worker=(\S+)`)
	second.signal(syscall.SIGSTOP)
	runCtl(t, url, "status means", 0, `(?s)`+name+` +silent.*second/1 +silent +`+name+` .*warning: worker `+name)
	runCtl(t, url, "pause second --pipeline means", 1,
		`^second/0 on \S+ is paused\nworker: `+name+` did not answer.*\nworker: second/1 is leased to `+name+`, which does not answer\n$`)
}
