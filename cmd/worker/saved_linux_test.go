package main

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed saved_kernel_test.go
var passSource []byte

func init() {
	if os.Getenv(withSums) == "" {
		return
	}
	if err := ringkernel.Register("pass", "pass.go", passSource, ringkernel.Stateless((*Pass).OnValue)); err != nil {
		panic(err)
	}
}

// savedFixture is a pipeline of sums whose results are watched on core NATS, so in either mode.
type savedFixture struct {
	*durableFixture
	results *nats.Subscription
}

func newSavedFixture(t *testing.T, oldnew ...string) *savedFixture {
	skipIfShort(t)
	s := &savedFixture{durableFixture: newDurableFixture(t, strings.Replace(summing, "durable: true", "durable: false\nlease: 1s", 1))}
	s.edit(oldnew...)
	s.results = subscribe(t, s.client, "out.*")
	if strings.Contains(readText(t, s.file), "stream: IN") {
		_, err := s.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.*"}})
		must(t, err)
	}
	return s
}

var fromAStream = []string{`"in.{key}"`, `"in.{key}", stream: IN, start: all`}

// add sends a value for each of two keys, which are in different partitions, and checks that the next results are their sums.
func (s *savedFixture) add(value, sum int) {
	s.t.Helper()
	for _, key := range []string{"a", "b"} {
		must(s.t, s.client.Publish("in."+key, fmt.Appendf(nil, `{"value":%d}`, value)))
		wantNext(s.t, s.results, "out."+key, fmt.Sprintf(`{"value":%d}`, sum))
	}
}

// run adds a value in a worker of its own, which it stops cleanly.
func (s *savedFixture) run(value, sum int, flags ...string) {
	s.t.Helper()
	cmd := s.worker()
	cmd.Args = append(cmd.Args, flags...)
	worker := start(s.t, cmd)
	s.add(value, sum)
	worker.signal(syscall.SIGTERM)
	worker.wantExit(0)
}

func (s *savedFixture) setDurable(durable bool) {
	s.edit(fmt.Sprint("durable: ", !durable), fmt.Sprint("durable: ", durable))
}

func TestAChangeOfModeGoesOnWhereItStopped(t *testing.T) {
	for name, c := range map[string]struct {
		edits     []string
		stateless bool
	}{
		"a subject": {},
		"a stream":  {edits: fromAStream},
		"no state":  {edits: append([]string{"use: earlier_sum", "use: pass"}, fromAStream...), stateless: true},
	} {
		t.Run(name, func(t *testing.T) {
			s, sum := newSavedFixture(t, c.edits...), 0
			for i, durable := range []bool{false, true, false, true} {
				if sum += i + 1; c.stateless {
					sum = i + 1
				}
				s.setDurable(durable)
				s.run(i+1, sum)
			}
		})
	}
}

func TestAPipelineStaysDurableWhileItsLogHoldsInputs(t *testing.T) {
	s := newSavedFixture(t, "durable: false", "durable: true")
	s.run(1, 1)
	s.send("c", 7)
	s.setDurable(false)
	s.wantRun(s.worker(), 1, "last ran with durable: true", "messages left to handle", "stop the publishers")
	s.send("c", 7) // the log is still open

	s.setDurable(true)
	worker := start(t, s.worker())
	wantNext(t, s.results, "out.c", `{"value":7}`)
	wantNext(t, s.results, "out.c", `{"value":14}`)
	worker.signal(syscall.SIGTERM)
	worker.wantExit(0)

	s.send("c", 7)
	s.setDurable(false)
	refused := launch(t, s.worker())
	s.run(2, 3, "--accept-loss", refused.awaitOutput(`--accept-loss (\S+),`))
	if _, count := s.stored("in.*"); count != 5 {
		t.Errorf("the log has %d inputs, want the 5 from before it was closed", count)
	}
	s.wantRun(s.command("state", "total", "c"), 0, `{"Total":14}`, "when it stopped")
	s.wantRun(s.command("status"), 1, "no worker")
	s.wantRun(s.command("dead"), 1, "--follow")

	// The commits of the earlier run are in the log still, also for a partition that is gone.
	s.edit("partitions: 2", "partitions: 1")
	s.wantRun(s.command("partitions"), 0, "3 keys kept")
	s.setDurable(true)
	s.run(4, 7)
	s.wantRun(s.command("state", "total", "c"), 0, `{"Total":14}`, "log position")
}

func TestStateThatDoesNotFitStopsAChangeOfMode(t *testing.T) {
	s := newSavedFixture(t)
	s.run(1, 1)
	s.edit("earlier_sum", "later_sum", "durable: false", "durable: true")
	s.wantRun(s.worker(), 1, "it is now float64")
	if _, err := s.js.Stream(t.Context(), "RING_shop"); err == nil {
		t.Error("a refused change has made a log")
	}
	s.wantRun(s.command("export", "state.jsonl"), 0)
	s.wantRun(s.command("import", "state.jsonl"), 0, "2 keys imported")
	s.run(2, 3)

	s.edit("later_sum", "earlier_sum", "durable: true", "durable: false")
	s.wantRun(s.worker(), 1, "it is now int64")
	s.wantRun(s.command("discard"), 1, "delete both the stream and the object store")
	s.wantRun(s.command("import", "--drop", "total"), 0)
	s.run(4, 4)
}

func TestAChangeOfModeThatIsCutShortLosesNothing(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	store := jetStreamConfig(t, "")
	s := serveSecured(t, usersConfig("")+store)
	core, durable := stagedMeans, stagedMeans+"durable: true\n"
	run := func(pipeline, value, mean string) {
		t.Helper()
		worker, admin := launchRestricted(t, s, pipeline)
		worker.awaitOutput("is ready")
		wantMean(t, admin, value, mean)
		worker.stopIfAble()
	}
	// The step that takes effect, in either direction, is a change to the object store's metadata.
	cutShort := func(pipeline string) {
		t.Helper()
		const subject = "$JS.API.STREAM.UPDATE.OBJ_RING_means"
		s.reload(usersConfig(`permissions: {publish: {deny: ["`+subject+`"]}}`) + store)
		worker, _ := launchRestricted(t, s, pipeline)
		worker.awaitOutput(`worker: .*` + refusalOf(subject))
		worker.wantExit(1)
		s.reload(usersConfig("") + store)
	}
	run(core, "2", "2")
	cutShort(durable)
	run(core, "6", "4")
	cutShort(durable)
	run(durable, "8", "6")
	cutShort(core)
	run(durable, "10", "8")
	cutShort(core)
	run(core, "12", "10")
}

func TestCtlWorksOnACorePipelinesSavedState(t *testing.T) {
	s := newSavedFixture(t, fromAStream...)
	s.wantRun(s.command("export"), 1, "nothing is stored for pipeline shop")
	saveText(t, s.stateFile(), `{"kernel":"total","key":"a","state":{"Total":10},"as_of":5}`+"\n"+`{"kernel":"total","key":"b","state":{"Total":10}}`)
	s.wantRun(s.command("import", "state.jsonl"), 0, "2 keys imported")
	s.run(1, 11)
	s.wantRun(s.command("export", "early.jsonl"), 0, "Exported 2 keys of 1 kernel.", "ago, when it stopped")
	s.wantRun(s.command("state", "total", "nobody"), 1, `no state for the key "nobody"`)

	s.edit("partitions: 2", "partitions: 3")
	s.wantRun(s.worker(), 1, "worker ctl partitions")
	s.wantRun(s.command("partitions"), 0, "stage main: 3 partitions, from 2", "2 keys kept")
	s.run(2, 13)
	s.wantRun(s.command("import", "early.jsonl"), 1, "--stale")

	worker := start(t, s.worker())
	for _, command := range [][]string{{"import", "--drop", "total"}, {"discard"}} {
		s.wantRun(s.command(command...), 1, "is running on")
	}
	worker.signal(syscall.SIGKILL)
	s.wantRun(s.command("state", "total", "a"), 0, `{"Total":13}`, "ago, and later inputs may have changed it")
	s.wantRun(s.command("import", "early.jsonl", "--stale"), 0, "2 keys imported")
	s.run(4, 15)

	s.wantRun(s.command("discard"), 0, "Discarded")
	start(t, s.worker())
	if first := next(t, s.results); string(first.Data) != `{"value":1}` {
		t.Errorf("after a discard the first result is %s", first.Data)
	}
}

func TestAnEmbeddedServersSavedStateIsEditedWithoutIt(t *testing.T) {
	s, data := newSavedFixture(t), t.TempDir()
	alone := func(cmd *exec.Cmd) *exec.Cmd { // in place of --server and its value
		cmd.Args = append(cmd.Args[:len(cmd.Args)-2], "--data", data)
		return cmd
	}
	run := func(sum int) {
		worker := start(t, alone(s.worker()))
		s.client = worker.client()
		s.results = subscribe(t, s.client, "out.*")
		s.add(1, sum)
		worker.signal(syscall.SIGTERM)
		worker.wantExit(0)
	}
	run(1)
	s.edit("earlier_sum", "later_sum")
	s.wantRun(alone(s.command("export", "state.jsonl")), 0, "Exported 2 keys")
	s.wantRun(alone(s.command("import", "state.jsonl")), 0)
	run(2)
}

func TestTheManualsPermissionsKeepACorePipelinesState(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	_, leased := leastPermissions(t)
	s := serveSecured(t, usersConfig(leased+"}, {user: operator, password: plugh\n"+manualsPermissions(t, "An operator who looks", "An operator who acts"))+jetStreamConfig(t, ""))
	pipeline := stagedMeans
	run := func(value, mean string) {
		worker, admin := launchRestricted(t, s, pipeline)
		worker.awaitOutput("is ready")
		wantMean(t, admin, value, mean)
		worker.stopUnrefused()
	}
	ctl := func(args, pattern string) {
		runCtl(t, s.url(), args+" --user operator --password plugh --pipeline "+writeFile(t, "means.yaml", pipeline), 0, pattern)
	}
	run("10", "10")
	run("20", "15")
	pipeline = strings.Replace(pipeline, "partitions: 2", "partitions: 3", 1)
	ctl("partitions", "3 partitions, from 2")
	ctl("state mean a", "15")
	run("25", "20")
	ctl("discard", "Discarded")
	run("8", "8")
}

func TestACoreWorkerNeedsNoPermissionToSave(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	worker, admin := launchRestricted(t, serveSecured(t, usersConfig(manualsPermissions(t, "Stages and leases", answering))+jetStreamConfig(t, "")), stagedMeans)
	worker.awaitOutput("(?s)WARN[^\n]*" + regexp.QuoteMeta("OBJ_RING_means") + ".*is ready")
	wantMean(t, admin, "10", "10")
	worker.awaitReadiness(200, "ready")
	if worker.stopIfAble(); strings.Contains(worker.printed.String(), "ERROR") {
		t.Error("it has logged an error")
	}
}
