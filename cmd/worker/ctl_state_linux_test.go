package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func TestStateOfARunningCorePipelineIsLive(t *testing.T) {
	s := newSavedFixture(t)
	s.run(1, 1)
	var workers []*process
	for range 2 {
		cmd := s.worker()
		cmd.Args = append(cmd.Args, "--max-partitions", "1")
		workers = append(workers, start(t, cmd))
	}
	s.add(2, 3)
	long := strings.Repeat("k", 255)
	must(t, s.client.Publish("in."+long, []byte(`{"value":9}`)))
	wantNext(t, s.results, "out."+long, `{"value":9}`)
	for key, total := range map[string]int{"a": 3, "b": 3, long: 9} {
		s.wantRun(s.command("state", "total", key), 0, fmt.Sprintf(`{"kernel":"total","key":%q,"state":{"Total":%d},"as_of":`, key, total), "is live: it is running on")
	}
	s.wantRun(s.command("state", "total", long[1:]), 1, "no state for the key")
	s.wantRun(s.command("state", "total", long+"k"), 1, "the most is 255")
	s.wantRun(s.command("state", "totl", "a"), 1, "did you mean total?")
	s.wantRun(s.command("pause"), 0)
	s.wantRun(s.command("state", "total", "a"), 0, `{"Total":3}`, "it is paused on")
	s.wantRun(s.command("resume"), 0)
	s.wantRun(s.command("drain"), 0)
	s.wantRun(s.command("state", "total", "a"), 0, `{"Total":3}`, "when it stopped", "main/0 is stopped")
	s.wantRun(s.command("launch"), 0)
	s.add(1, 4)

	// The state that it saved at the drain is not passed off as that of a silent partition.
	workers[0].signal(syscall.SIGSTOP)
	defer workers[0].signal(syscall.SIGCONT)
	a, _ := s.command("state", "total", "a").CombinedOutput() // one of the two fails
	b, _ := s.command("state", "total", "b").CombinedOutput()
	printed := string(a) + string(b)
	if strings.Count(printed, `{"Total":4}`) != 1 || strings.Contains(printed, `{"Total":3}`) || strings.Count(printed, "main/") != 2 || !strings.Contains(printed, "worker ctl export") {
		t.Errorf("with one worker silent, the two keys give:\n%s", printed)
	}
}

const fillKernel = `package k

import "github.com/ringbus/ringbus/ringkernel/ring"

type In struct {
	Value int ` + "`json:\"value\"`" + `
}

type State struct{ Cells [200_000]int64 }

//ring:kernel
type Fill struct{ Out ring.Out[In] }

func (k *Fill) OnIn(c *ring.Context, s *State, in *In) {
	for i := range len(s.Cells) {
		s.Cells[i] += int64(in.Value * i * i)
	}
	k.Out.Emit(c, *in)
}
`

// The state is larger than max_payload and than the executor's transfer buffer, and the server has no JetStream.
func TestLiveStateLargerThanAMessage(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	s := serveSecured(t, "max_payload: 4096")
	file := writeFile(t, "p.yaml", `
name: large
topics: {in: {subject: "in.{key}"}, out: {reply: true}}
kernels: {fill: {use: "./k.go:Fill", subscribes: in, publishes: out}}`)
	saveText(t, filepath.Join(filepath.Dir(file), "k.go"), fillKernel)
	start(t, workerCommand(file, "--backend", "native", "--server", s.url()))
	client := s.client()
	for key := 1; key <= 3; key++ {
		_, err := client.Request(fmt.Sprint("in.", key), fmt.Append(nil, `{"value":`, key, `}`), timeout)
		must(t, err)
	}
	var line struct{ State struct{ Cells []int64 } }
	must(t, json.Unmarshal(runCtl(t, s.url(), "state fill 3 --pipeline large --json", 0, ""), &line))
	if len(line.State.Cells) != 200_000 {
		t.Fatalf("got %d cells", len(line.State.Cells))
	}
	for i, cell := range line.State.Cells {
		if cell != int64(3*i*i) {
			t.Fatalf("cell %d is %d", i, cell)
		}
	}
	runCtl(t, s.url(), "state fill 4 --pipeline large", 1, "no state for the key")
	runCtl(t, s.url(), "state fill 3 --pipeline other", 1, "no worker")
}

func TestLiveStateExpiresWithoutInput(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	s := serveSecured(t, "")
	start(t, workerCommand(writeFile(t, "means.yaml", strings.Replace(meansPipeline, "use: ewma", "use: ewma, ttl: 100ms", 1)), "--backend", "go", "--server", s.url()))
	wantMean(t, s.client(), "10", "10")
	eventually.True(t, "the key has expired", func() bool {
		printed, _ := ctlAt(s.url(), "state mean a --pipeline means").CombinedOutput() // it fails once that is so
		return strings.Contains(string(printed), "has expired")
	})
}

func TestLiveStateAndTapsObeyPermissions(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	_, leased := leastPermissions(t)
	looks := manualsPermissions(t, "An operator who looks")
	s := serveSecured(t, jetStreamConfig(t, "")+fmt.Sprintf(
		"authorization {users: [{user: admin, password: admin}, {user: worker, password: xyzzy\n%s}, {user: looks, password: p\n%s}, {user: earlier, password: p\n%s}, {user: acts, password: p\n%s}]}\n",
		leased, looks, withdraw(t, looks, "publish", "ring.means.ctl.state"),
		withdraw(t, manualsPermissions(t, "An operator who looks", "An operator who acts"), "subscribe", "ring.means.inspect.>")))
	run := func(value, mean string) *process {
		worker, admin := launchRestricted(t, s, meansPipeline)
		worker.awaitOutput("is ready")
		wantMean(t, admin, value, mean)
		return worker
	}
	run("10", "10").stopIfAble()
	run("20", "15")
	runCtl(t, s.url(), "state mean a --user looks --password p", 0, `:15\b.*\n.*is live`)
	runCtl(t, s.url(), "state mean a --user earlier --password p", 0, `:10\b.*\n.*not live.*may not publish to "ring.means.ctl.state"`)

	// The control subjects and the inboxes do not suffice, with worker ctl or with a reply subject of the caller's choice.
	runCtl(t, s.url(), "state mean a --user acts --password p", 0, `^\{.*:10\b.*\n.*not live.*may not subscribe to "ring.means.inspect\.`)
	runCtl(t, s.url(), "tap values --user acts --password p", 1, `may not subscribe to "ring.means.inspect\.`)
	acts := s.client(nats.UserInfo("acts", "p"))
	for verb, request := range map[string]string{"state": `{"kernel": "mean", "key_base64": "YQ=="}`, "tap": `{"id": "mine", "topic": "values"}`} {
		answer, err := acts.Request("ring.means.ctl."+verb, []byte(request), timeout)
		if must(t, err); !strings.Contains(answer.Header.Get("Nats-Service-Error"), `must begin with "ring.means.inspect."`) {
			t.Errorf("%s is answered on an inbox with %s", verb, answer.Data)
		}
	}
	runCtl(t, s.url(), "state mean a --user looks --password p --json", 0, `"live": true`)
	runCtl(t, s.url(), "state mean a --user earlier --password p --json", 0, `"live": false`)
}
