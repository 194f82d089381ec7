package main

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/testing/logtest"
)

const meansOfFiles = `
name: files
topics:
  readings: {subject: "sensors.{key}"}
  means: {subject: "means.{key}"}
kernels:
  mean: {use: ewma, subscribes: [readings], publishes: [means]}
`

func fileCommand(t *testing.T, pipeline string, inputs ...string) *exec.Cmd {
	cmd := exec.Command("worker", "run", writeFile(t, "pipeline.yaml", pipeline), "--backend", "go")
	for _, input := range inputs {
		cmd.Args = append(cmd.Args, "--input", input)
	}
	return cmd
}

// The files are several chunks long, and one has a gap and ends early. Each goes to a stage of its own, and both to a third.
func TestFilesGiveTheResultsOfNATS(t *testing.T) {
	t.Parallel()
	const pipeline = `
name: files
topics:
  north: {subject: "north.{key}", event_time: {field: at, lateness: 5s, idle: never}}
  south: {subject: "south.{key}", event_time: {field: at, lateness: 5s, idle: never}}
  a: {}
  b: {}
  means: {}
  sums: {subject: "sums.{key}"}
kernels:
  a: {use: ewma, stage: a, subscribes: [north], publishes: [a]}
  b: {use: ewma, stage: b, subscribes: [south], publishes: [b]}
  mean: {use: ewma, subscribes: [a, b], publishes: [means], rename: {value: mean}}
  sum: {use: window, subscribes: [means], publishes: [sums], rename: {value: mean}, tick: 1m}
stages: {a: {partitions: 2}, main: {partitions: 3}}
`
	worker := start(t, workerCommand(writeFile(t, "pipeline.yaml", pipeline), "--backend", "go"))
	client := worker.client()
	sums := subscribe(t, client, "sums.*")
	random, files := rand.New(rand.NewPCG(1, 2)), map[string]*strings.Builder{"north": {}, "south": {}}
	const began, records = 1714557600_000, 40_000
	for i := range records {
		topic := "north"
		if i%2 == 1 && (i < 12_000 || i > 20_000 && i < 30_000) {
			topic = "south"
		}
		key := fmt.Sprint("k", random.IntN(5))
		line := fmt.Sprintf(`{"key":%q,"at":%d,"value":%d}`, key, began+(i*100-random.IntN(40)*100)+i%100, random.IntN(1000))
		fmt.Fprintln(files[topic], line)
		must(t, client.Publish(topic+"."+key, []byte(line)))
	}
	for topic := range files { // closes the last windows
		must(t, client.Publish(topic+".end", fmt.Appendf(nil, `{"at":%d,"value":0}`, began+records*1000)))
	}

	south := "south=" + writeFile(t, "south.jsonl", files["south"].String())
	printed, err := fileCommand(t, pipeline, "north="+writeFile(t, "north.jsonl", files["north"].String()), south).CombinedOutput()
	must(t, err)
	piped := fileCommand(t, pipeline, "north=-", south)
	piped.Stdin = strings.NewReader(files["north"].String())
	if again, err := piped.CombinedOutput(); err != nil || string(again) != string(printed) {
		t.Errorf("a pipe gave other results than its file, or in another order: %v", err)
	}

	got, want, count := slices.Sorted(strings.Lines(string(printed))), []string{}, 0
	for count < records {
		m := next(t, sums)
		want, count = append(want, fmt.Sprintf("{\"subject\":%q,\"payload\":%s}\n", m.Subject, m.Data)), count+countIn(t, m)
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), got); diff != "" {
		t.Error(diff)
	}
}

// The last kernel takes each line, and then what two other stages made of it, before the next line.
func TestStagesKeepCausalOrderOnFiles(t *testing.T) {
	t.Parallel()
	const staged = `
name: files
topics: {readings: {subject: "sensors.{key}"}, a: {}, b: {}, means: {subject: "means.{key}"}}
kernels:
  a: {use: ewma, stage: a, subscribes: [readings], publishes: [a]}
  b: {use: ewma, stage: b, subscribes: [a], publishes: [b], rename: {value: mean}}
  mean: {use: ewma, subscribes: [readings, a, b], publishes: [means]}
stages: {main: {causal: false}}
`
	text := []byte("key,value\n")
	for i := range 20_000 {
		text = fmt.Appendf(text, "k%d,%d\n", i%3, i*i%101)
	}
	input := "readings=" + writeFile(t, "a.csv", string(text))
	got, err := fileCommand(t, staged, input).CombinedOutput()
	must(t, err)
	want, err := fileCommand(t, strings.NewReplacer("stage: a, ", "", "stage: b, ", "").Replace(staged), input).CombinedOutput()
	must(t, err)
	if lines := strings.Count(string(got), "\n"); lines != 60_000 || string(got) != string(want) {
		t.Errorf("three stages gave %d results, and not those of one stage", lines)
	}
}

// A stage with event time holds records that have none until it has a time. Beyond max_held it would handle them in 1970.
func TestAFileWithNoEventTimeIsNotHeldForOneWithIt(t *testing.T) {
	t.Parallel()
	const pipeline = `
name: files
topics:
  plain: {subject: "plain.{key}"}
  timed: {subject: "timed.{key}", event_time: {field: at, lateness: 5s, idle: never}}
  sums: {subject: "sums.{key}"}
kernels:
  sum: {use: window, subscribes: [plain, timed], publishes: [sums], tick: 1m}
stages: {main: {max_held: 1MiB}}
`
	plain := "plain=" + writeFile(t, "plain.csv", "key,value\n"+strings.Repeat("a,1\n", 20_000))
	timed := "timed=" + writeFile(t, "timed.csv", "key,at,value\na,x,1\na,2024-05-01T10:00:30Z,1\na,2024-05-01T10:00:26Z,1\n")
	printed, _ := fileCommand(t, pipeline, plain, timed).CombinedOutput()
	if text := string(printed); strings.Count(text, "\n") != 2 || !strings.Contains(text, `"end":"2024-05-01T10:01:00Z","count":20002,`) || !strings.Contains(text, "timed.csv: line 2:") {
		t.Error(text)
	}
	if printed, err := fileCommand(t, pipeline, plain).CombinedOutput(); err != nil || !strings.Contains(string(printed), `"count":20000,`) {
		t.Errorf("with no file of event times: %v: %s", err, printed)
	}
}

func countIn(t *testing.T, window *nats.Msg) (count int) {
	_, rest, _ := strings.Cut(string(window.Data), `"count":`)
	_, err := fmt.Sscanf(rest, "%d", &count)
	must(t, err)
	return count
}

func TestALivePipeGetsItsResultsAtOnceAndItsTicksByTheClock(t *testing.T) {
	t.Parallel()
	pipeline := strings.Replace(meansOfFiles, "kernels:", "  sums: {subject: sums}\nkernels:\n  sum: {use: window, stage: later, subscribes: [means], publishes: [sums], tick: 50ms}", 1)
	for _, text := range []string{"key,value\na,4\n", `{"key":"a","value":4}` + "\n"} {
		cmd := fileCommand(t, pipeline, "readings=-")
		input, err := cmd.StdinPipe()
		must(t, err)
		p := launch(t, cmd)
		fmt.Fprint(input, text)
		p.awaitOutput(`"means.a".*\n.*"sums".*"sum":4,`)
		p.signal(os.Interrupt)
		p.wantExit(130)
		p.awaitOutput("files was interrupted.*1 in, 2 out, 0 dead")
	}
}

// endless is a file that never ends.
type endless string

func (e endless) Read(p []byte) (n int, _ error) {
	for len(p)-n >= len(e) {
		n += copy(p[n:], e)
	}
	return n, nil
}

func TestAClosedOutputEndsARunOnFilesQuietly(t *testing.T) {
	t.Parallel()
	cmd, complaints := fileCommand(t, meansOfFiles, "readings=-"), &logtest.Buffer{}
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = endless(`{"key":"a","value":4}`+"\n"), complaints, timeout
	results, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	defer time.AfterFunc(timeout, func() { _ = cmd.Process.Kill() }).Stop()
	_, err = bufio.NewReader(results).ReadString('\n')
	must(t, err)
	must(t, results.Close())
	if err := cmd.Wait(); err != nil || complaints.String() != "" {
		t.Errorf("it ended with %v, and printed %q", err, complaints)
	}
}

// As with 2>&1 | head, to see why nothing can be read.
func TestAClosedStandardErrorEndsARunOnFilesAtTheNextDeadLetter(t *testing.T) {
	t.Parallel()
	cmd := fileCommand(t, meansOfFiles, "readings=-")
	cmd.Stdin, cmd.WaitDelay = endless(`{"key":"a"}`+"\n"), timeout
	letters, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	defer time.AfterFunc(timeout, func() { _ = cmd.Process.Kill() }).Stop()
	must(t, letters.Close())
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("it ended with %v", cmd.ProcessState)
	}
}

func TestATerminalShowsTheProgressOfARunOnFiles(t *testing.T) {
	t.Parallel()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip("there are no terminals: ", err)
	}
	defer screen.Close()
	must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	defer terminal.Close()

	cmd := fileCommand(t, meansOfFiles, "readings=-")
	cmd.Stderr, cmd.Env = terminal, append(os.Environ(), "TERM=xterm")
	input, err := cmd.StdinPipe()
	must(t, err)
	defer input.Close()
	must(t, cmd.Start())
	shown := &process{t: t}
	go func() { _, _ = io.Copy(&shown.printed, screen) }() // until the terminal is closed
	fmt.Fprint(input, "key,value\na,4\na,x\n")
	shown.awaitOutput(`(?s)standard input: line 3: .*\r\x1b\[K2 in, 1 out, 1 dead`)
	must(t, input.Close())
	shown.awaitOutput(`\r\x1b\[Kfiles has finished: 2 in, 1 out, 1 dead`)
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("it ended with %v", cmd.ProcessState)
	}
}

func TestFeedbackIsReadBackFromItsSubjectWithNoServer(t *testing.T) {
	t.Parallel()
	pipeline := strings.Replace(meansOfFiles, `"means.{key}"`, `"sensors.{key}", feedback: true, max_hops: 3`, 1)
	printed, _ := fileCommand(t, pipeline, "readings="+writeFile(t, "a.csv", "key,value\na,4\n")).CombinedOutput()
	if text := string(printed); strings.Count(text, `"sensors.a"`) != 3 || !strings.Contains(text, "a.csv: line 2: hop_limit") {
		t.Error(text)
	}
}
