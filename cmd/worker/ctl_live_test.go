package main

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func ctlAt(url, args string) *exec.Cmd {
	cmd := exec.Command("worker", append([]string{"ctl", "--server", url, "--no-context"}, strings.Fields(args)...)...)
	cmd.Env = workerCommand("").Env
	return cmd
}

// runCtl runs worker ctl on a server, and wants an exit status and a match in all that it prints.
func runCtl(t *testing.T, url, args string, status int, pattern string) []byte {
	t.Helper()
	cmd := ctlAt(url, args)
	printed, _ := cmd.CombinedOutput() // the outcome is in cmd.ProcessState
	if cmd.ProcessState.ExitCode() != status || !regexp.MustCompile(pattern).Match(printed) {
		t.Fatalf("ctl %s ended with %s, want %d and %s; it printed:\n%s", args, cmd.ProcessState, status, pattern, printed)
	}
	return printed
}

func TestCtlSteersTheOnlyPipeline(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	file := writeFile(t, "means.yaml", strings.Replace(meansPipeline, "use: ewma", "use: ewma, barriers: [done]", 1))
	worker := start(t, workerCommand(file, "--backend", "go"))
	url, client := worker.awaitOutput(`NATS +(\S+)`), worker.client()
	wantMean(t, client, "10", "10")
	runCtl(t, url, "barrier done", 0, `^main/0 on \S+ has passed the barrier\n$`)
	runCtl(t, url, "pause", 0, `^main/0 on \S+ is paused\n`)
	runCtl(t, url, "status "+file, 0, `ready +main \(go, paused\)\n\n.*\nmain/0 +paused +\S+ +1 +1 +0 +0 +0 +1 +0 +[0-9a-f]{16}\n$`)
	runCtl(t, url, "profile main --for 10ms --pipeline means", 0, `(?s)bottleneck +pause.*\n  mean +0 `)
	runCtl(t, url, "resume main --pipeline "+file, 0, `is running`)
	runCtl(t, url, "reset --level context --pipeline means", 0, `is reset: nothing lost`)
	wantMean(t, client, "20", "15")
	runCtl(t, url, "drain --pipeline means", 0, `is stopped: state lost\n.*ctl launch`)
	runCtl(t, url, "barrier done --pipeline means", 1, `^worker: main/0: the stage is stopped; launch it first\n$`)
	var launched commandResult
	must(t, json.Unmarshal(runCtl(t, url, "launch --pipeline means --json", 0, ""), &launched))
	if !launched.OK || launched.Workers[0].Outcomes[0].State != "running" {
		t.Errorf("got %+v", launched)
	}
	wantMean(t, client, "20", "20")
	runCtl(t, url, "stop --pipeline means", 0, `is stopped`)
	worker.stopIfAble()
}

func TestCtlShowsADurablePipelinesLagWithAndWithoutWorkers(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Data: t.TempDir()})
	must(t, err)
	t.Cleanup(server.Close)
	url, client := server.URL(), connect(t, server.URL())
	worker := start(t, workerCommand(writeFile(t, "means.yaml", meansPipeline+"durable: true\n"), "--backend", "go", "--server", url))
	wantMean(t, client, "10", "10")
	runCtl(t, url, "drain --pipeline means", 0, `is stopped: nothing lost`)
	for range 3 {
		_, err := client.Request("values.a", []byte(`{"value":1}`), timeout) // the stream answers
		must(t, err)
	}
	runCtl(t, url, "status means", 0, `POSITION +LAG +SNAPSHOT +VERSION\nmain/0 +stopped +\S+ +1 +1 +0 +0 +0\+\? +0 +0 +[1-9]\d* +3 +[1-9]\d* +[0-9a-f]{16}\n$`)
	must(t, worker.cmd.Process.Kill())
	<-worker.exited
	runCtl(t, url, "status means", 0, `^PARTITION.*\nmain/0 +unowned( +-){8} +[1-9]\d* +3 +\d+ +[0-9a-f]{16}\nwarning: no worker answers\n$`)
}

func TestCtlSaysWhatItCannotFind(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	url := serve(t, "127.0.0.1:0").URL()
	runCtl(t, url, "barrier done", 1, `no worker answers on this server`)
	runCtl(t, url, "status means", 1, `no worker of the pipeline means answers`)
	runCtl(t, url, "pause --pipeline means --json", 1, `(?s)^\{\s*"ok": false.*no worker of the pipeline means answers.*\}\n$`)
	runCtl(t, url, "pause means.yaml", 1, `a pipeline's file goes after --pipeline`)
	runCtl(t, url, "reset --level hrad", 1, `did you mean hard\?`)
	runCtl(t, url, "drain --timeout 5", 1, `write a duration above 0, such as 30s`)
	runCtl(t, url, "puase", 1, `did you mean pause\?`)

	for _, pipeline := range []string{stagedMeans, strings.Replace(meansPipeline, "name: means", "name: other", 1)} {
		start(t, workerCommand(writeFile(t, "p.yaml", pipeline), "--backend", "go", "--server", url, "--max-partitions", "1"))
	}
	runCtl(t, url, "barrier done --pipeline other", 1, `no kernel names a barrier; .* barriers: \[done\]`)
	runCtl(t, url, "pause second --pipeline means", 1, `^second/0 on \S+ is paused\nworker: second/1 has no owner that answers\n$`)
	eventually.True(t, "both pipelines answer in time", func() bool {
		printed, err := ctlAt(url, "status").CombinedOutput()
		return err != nil && strings.Contains(string(printed), "2 pipelines run on this server; write --pipeline with means or other")
	})
}
