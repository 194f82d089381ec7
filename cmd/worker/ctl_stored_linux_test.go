package main

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/ringkernel"
)

// withSums compiles the two sums into a worker. Other tests list the stock kernels, and must not find them.
const withSums = "RINGBUS_TEST_SUMS"

//go:embed ctl_stored_kernel_test.go
var sumsSource []byte

func init() {
	if os.Getenv(withSums) == "" {
		return
	}
	if err := errors.Join(
		ringkernel.Register("earlier_sum", "sums.go", sumsSource, ringkernel.Stateful((*EarlierSum).OnSum)),
		ringkernel.Register("later_sum", "sums.go", sumsSource, ringkernel.Stateful((*LaterSum).OnSum)),
	); err != nil {
		panic(err)
	}
}

const summing = `name: shop
durable: true
stages: {main: {partitions: 2}}
topics:
  in: {subject: "in.{key}"}
  out: {subject: "out.{key}"}
kernels:
  total: {use: earlier_sum, subscribes: [in], publishes: [out]}
`

// durableFixture is a durable pipeline whose file a user edits, and the results that it should have stored.
type durableFixture struct {
	*cluster
	js   jetstream.JetStream
	file string
	sums map[string]int
	want map[string][]string
}

func newDurableFixture(t *testing.T, pipeline string) *durableFixture {
	s := &durableFixture{cluster: newCluster(t, bus.ServerOptions{}), file: writeFile(t, "shop.yaml", pipeline), sums: map[string]int{}, want: map[string][]string{}}
	var err error
	s.js, err = jetstream.New(s.client, jetstream.WithDefaultTimeout(timeout))
	must(t, err)
	return s
}

func (s *durableFixture) edit(oldnew ...string) {
	saveText(s.t, s.file, strings.NewReplacer(oldnew...).Replace(readText(s.t, s.file)))
}

func (s *durableFixture) worker() *exec.Cmd {
	cmd := workerCommand(s.file, "--backend", "go", "--server", s.url)
	cmd.Env = append(cmd.Env, withSums+"=1")
	return cmd
}

func (s *durableFixture) command(args ...string) *exec.Cmd {
	cmd := exec.Command("worker", append(append([]string{"ctl"}, args...), "--pipeline", s.file, "--server", s.url)...)
	cmd.Env, cmd.Dir = s.worker().Env, filepath.Dir(s.file)
	return cmd
}

// wantRun runs a command, and checks its exit status and some of what it prints.
func (s *durableFixture) wantRun(cmd *exec.Cmd, status int, parts ...string) {
	s.t.Helper()
	p := launch(s.t, cmd)
	p.wantExit(status)
	for _, part := range parts {
		if !strings.Contains(p.printed.String(), part) {
			s.t.Fatalf("%s does not print %q", cmd, part)
		}
	}
}

func (s *durableFixture) stateFile() string {
	return filepath.Join(filepath.Dir(s.file), "state.jsonl")
}

func (s *durableFixture) send(key string, value int) {
	_, err := s.js.Publish(s.t.Context(), "in."+key, fmt.Appendf(nil, `{"value":%d}`, value))
	must(s.t, err)
}

func (s *durableFixture) expect(key string, value int) {
	s.sums[key] += value
	s.want["out."+key] = append(s.want["out."+key], fmt.Sprintf(`{"value":%d}`, s.sums[key]))
}

// sendToEachKey sends one value for each of a dozen keys.
func (s *durableFixture) sendToEachKey() {
	for i := range 12 {
		s.send(fmt.Sprint("k", i), i+1)
		s.expect(fmt.Sprint("k", i), i+1)
	}
}

func (s *durableFixture) stored(filter string) (bySubject map[string][]string, count int) {
	stream, err := s.js.Stream(s.t.Context(), "RING_shop")
	must(s.t, err)
	bySubject = map[string][]string{}
	for seq := uint64(1); ; count++ {
		m, err := stream.GetMsg(s.t.Context(), seq, jetstream.WithGetMsgSubject(filter))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return bySubject, count
		}
		must(s.t, err)
		bySubject[m.Subject], seq = append(bySubject[m.Subject], string(m.Data)), m.Sequence+1
	}
}

// runWorker runs a worker until it has stored every result, and checks them once it has stopped.
func (s *durableFixture) runWorker(meanwhile ...func()) {
	s.t.Helper()
	worker := start(s.t, s.worker())
	s.sendToEachKey()
	for _, do := range meanwhile {
		do()
	}
	due := 0
	for _, results := range s.want {
		due += len(results)
	}
	eventually.True(s.t, "the results are stored", func() bool { _, count := s.stored("out.*"); return count >= due })
	worker.signal(syscall.SIGTERM)
	worker.wantExit(0)
	got, _ := s.stored("out.*")
	if diff := cmp.Diff(s.want, got); diff != "" {
		s.t.Fatal(diff)
	}
}

func TestARetypedFieldGoesThroughExportAndImport(t *testing.T) {
	skipIfShort(t)
	s := newDurableFixture(t, summing)
	s.wantRun(s.command("export"), 1, "nothing is stored for pipeline shop")
	s.runWorker(func() { s.wantRun(s.command("partitions"), 1, "is running") })
	s.wantRun(s.command("export", "early.jsonl"), 0, "Exported 12 keys of 1 kernel.")
	s.runWorker()

	s.edit("earlier_sum", "later_sum")
	s.wantRun(s.worker(), 1, "kernel total stored field Total as int64, and it is now float64", "worker ctl export")
	s.wantRun(s.command("state", "total", "k2"), 0, `{"kernel":"total","key":"k2","state":{"Total":6},"as_of":`, "where it stopped")
	s.wantRun(s.command("state", "totl", "k2"), 1, "did you mean total?")
	s.wantRun(s.command("state", "total", "k99"), 1, `no state for the key "k99"`)
	s.wantRun(s.command("export", "shop.yaml"), 1, "exists already")
	s.wantRun(s.command("import", "early.jsonl"), 1, "early.jsonl:1:1: ", "--stale")
	s.wantRun(s.command("export", "state.jsonl", "--json"), 0, `"total": 12`)

	exported := readText(t, s.stateFile())
	saveText(t, s.stateFile(), exported+`{"kernel":"total","key":"new","state":{"Totl":1}}`)
	s.wantRun(s.command("import", "state.jsonl"), 1, "state.jsonl:13:1: ", "did you mean Total?")
	saveText(t, s.stateFile(), "\ufeff"+strings.NewReplacer(`"Total":6}`, `"Total":1006.5}`, "\n", "\r\n").Replace(exported))
	s.sums["k2"] += 1000
	s.wantRun(s.command("import", "state.jsonl", "--check"), 0, "Nothing was changed")
	s.wantRun(s.worker(), 1, "it is now float64")
	s.sendToEachKey() // waits in the log
	s.wantRun(s.command("import", "state.jsonl"), 0, "total: 12 keys imported, in place of 12")
	s.runWorker()
	s.wantRun(s.command("state", "total", "k2"), 0, `{"Seen":2,"Total":1012.5}`)
}

func TestKeysGoOnInAnotherNumberOfPartitions(t *testing.T) {
	skipIfShort(t)
	// Both stages sum, and the second is sent its records by partition.
	s := newDurableFixture(t, strings.NewReplacer("stages: {", "stages: {late: {partitions: 2}, ", "kernels:", "  mid: {}\n  far: {subject: \"far.{key}\"}\nkernels:",
		"publishes: [out]}", "publishes: [out]}\n  first: {use: earlier_sum, subscribes: [in], publishes: [mid]}\n"+
			"  second: {use: earlier_sum, stage: late, subscribes: [mid], publishes: [far]}").Replace(summing))
	caughtUp := func() {
		eventually.True(t, "the second stage has caught up", func() bool { _, count := s.stored("far.*"); return count >= 12*len(s.want["out.k0"]) })
	}
	s.runWorker(caughtUp)
	s.sendToEachKey()
	s.edit("partitions: 2", "partitions: 3")
	s.wantRun(s.worker(), 1, "worker ctl partitions")
	s.wantRun(s.command("partitions"), 0, "stage main: 3 partitions, from 2", "stage late: 3 partitions, from 2", "second: 12 keys kept")
	s.runWorker(caughtUp)

	s.edit("partitions: 3", "partitions: 1", "stage: late", "stage: late, max_keys: 11")
	s.wantRun(s.command("partitions"), 1, "kernel second would have more keys in partition 0 than its max_keys, 11")
	s.edit("max_keys: 11", "max_keys: 12")
	s.wantRun(s.command("partitions"), 0, "stage main: 1 partition, from 3")
	s.runWorker(caughtUp)
	far, _ := s.stored("far.*")
	for i := range 12 {
		want := each([]int{1, 3, 6, 10}, func(times int) string { return fmt.Sprintf(`{"value":%d}`, times*(i+1)) })
		if diff := cmp.Diff(want, far[fmt.Sprint("far.k", i)]); diff != "" {
			t.Errorf("key %d: %s", i, diff)
		}
	}
}

func TestStateFollowsARenamedKernelToAStageThatHasNeverRun(t *testing.T) {
	skipIfShort(t)
	s := newDurableFixture(t, summing)
	s.runWorker()
	s.sendToEachKey()
	s.edit("main:", "till:", "total: {", "takings: {stage: till, ttl: 1h, ")
	s.wantRun(s.worker(), 1, "no longer has stage main")
	s.wantRun(s.command("export", "state.jsonl"), 0)
	saveText(t, s.stateFile(), strings.ReplaceAll(readText(t, s.stateFile()), `"total"`, `"takings"`))
	s.wantRun(s.command("import", "state.jsonl"), 1, "kernel total is no longer in this stage", "--drop")
	s.wantRun(s.command("import", "state.jsonl", "--drop", "total"), 0, "takings: 12 keys imported", "total: 0 keys kept, of")
	s.wantRun(s.command("state", "takings", "k2"), 0, `{"Total":3},"expires":`)
	s.runWorker()
}

func TestADeadLetterIsHandledOnceTheKernelIsFixed(t *testing.T) {
	skipIfShort(t)
	s := newDurableFixture(t, summing)
	s.runWorker(func() {
		s.send("k0", -5)
		eventually.True(t, "the letter is stored", func() bool { _, count := s.stored("ring.shop.dead"); return count == 1 })
	})
	s.wantRun(s.command("dead"), 0, "in.k0\n  failed: kernel total: negative\n  {\"value\":-5}\n1 dead letter: 1 failed")
	s.edit("earlier_sum", "later_sum")
	s.wantRun(s.command("export", "state.jsonl"), 0)
	s.wantRun(s.command("import", "state.jsonl"), 0)
	s.wantRun(s.command("dead", "resend"), 0, "Sent 1 dead letter in again")
	s.wantRun(s.command("dead", "resend", "--json"), 0, `"sent": 0`, `"sent_before": 1`)
	s.expect("k0", -5)
	s.runWorker()
}

func TestDeadLettersOnCoreNATSCanOnlyBeFollowed(t *testing.T) {
	s := newDurableFixture(t, strings.Replace(summing, "durable: true\n", "", 1))
	start(t, s.worker())
	s.wantRun(s.command("dead"), 1, "nothing is stored", "--follow")
	follower := launch(t, s.command("dead", "--follow", "--limit", "1"))
	follower.awaitOutput("Following")
	must(t, s.client.Publish("in.a", []byte("\x1b[2J")))
	follower.wantExit(0)
	follower.awaitOutput(`in.a\n  malformed: .*\n  "\\x1b\[2J"\n`)
}

func TestAResendThatIsKilledSendsNoLetterTwice(t *testing.T) {
	skipIfShort(t)
	const letters = 150
	s := newDurableFixture(t, summing)
	s.runWorker(func() {
		_, err := s.js.Publish(t.Context(), "in.bad", []byte(strings.Repeat(`{"value":-1}`+"\n", letters)))
		must(t, err)
		eventually.True(t, "the letters are stored", func() bool { _, count := s.stored("ring.shop.dead"); return count == letters })
	})
	sent := subscribe(t, s.client, "in.bad")
	for range 3 {
		resend := launch(t, s.command("dead", "resend"))
		eventually.True(t, "it sends a letter", func() bool { _, err := sent.NextMsg(time.Second); return err == nil || resend.hasExited() })
		_ = resend.cmd.Process.Kill() // on a busy machine it may have finished
		<-resend.exited
		for _, err := sent.NextMsg(0); err == nil; {
			_, err = sent.NextMsg(0)
		}
	}
	s.wantRun(s.command("dead", "resend"), 0)
	if _, count := s.stored("in.bad"); count != 1+letters {
		t.Errorf("%d letters went in, want %d", count-1, letters)
	}
}

func TestTheEmbeddedServersFolderIsUpgradedWithoutIt(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	s, data := &durableFixture{cluster: &cluster{t: t}, file: writeFile(t, "shop.yaml", summing)}, t.TempDir()
	alone := func(cmd *exec.Cmd) *exec.Cmd { // in place of --server and its value
		cmd.Args = append(cmd.Args[:len(cmd.Args)-2], "--data", data)
		return cmd
	}
	runWorker := func(want string, meanwhile func()) {
		worker := start(t, alone(s.worker()))
		client := worker.client()
		sums := subscribe(t, client, "out.a")
		must(t, client.Publish("in.a", []byte(`{"value":2}`)))
		wantNext(t, sums, "out.a", want)
		meanwhile()
		worker.signal(syscall.SIGTERM)
		worker.wantExit(0)
	}
	s.wantRun(alone(s.command("export")), 1, "is not the --data folder of a worker")
	runWorker(`{"value":2}`, func() { s.wantRun(alone(s.command("export")), 1, "another process") })
	s.edit("earlier_sum", "later_sum")
	s.wantRun(alone(s.command("export", "state.jsonl")), 0, "Exported 1 key")
	s.wantRun(alone(s.command("import", "state.jsonl")), 0)
	runWorker(`{"value":4}`, func() {})
}
