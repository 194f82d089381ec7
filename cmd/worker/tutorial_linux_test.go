package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// fromClone follows the tutorial with a worker that is installed from a fresh copy of the repository, without cgo.
var fromClone = os.Getenv("RINGBUS_TEST_CLONE") != ""

// learner does what the manual says, in a shell.
type learner struct {
	t          *testing.T
	dir        string
	env        []string
	worker     *process
	subscriber *process
}

// TestTheManualWorksAsWritten follows the tutorial, and then tries the pages that build on its project.
// That project is a separate module, and builds from the module cache alone.
func TestTheManualWorksAsWritten(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	l := newLearner(t)
	for _, b := range blocksOf(t, repository+"/docs/start/tutorial.md") {
		l.follow(b)
	}
	l.worker.signal(os.Interrupt)
	l.worker.wantExit(0)

	for _, b := range append(blocksOf(t, repository+"/docs/guides/library.md"), blocksOf(t, repository+"/docs/guides/testing.md")...) {
		if strings.HasPrefix(b.text, "pipeline:") {
			saveText(t, filepath.Join(l.dir, "more.yaml"), b.text)
			l.run("worker test more.yaml", "")
		} else {
			saveText(t, filepath.Join(l.dir, b.file), b.text)
		}
	}
	l.run("go test -v -run ShortPause", "--- PASS: TestAShortPause…")
	l.run("go build -o served ./serve", "")
	l.serveWithoutCompiler()
}

func newLearner(t *testing.T) *learner {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("the tutorial needs the go command")
	}
	home := t.TempDir()
	l := &learner{t: t, dir: filepath.Join(home, "ringbus"), env: append(os.Environ(),
		"GOPROXY=off", "GOWORK=off", "GOFLAGS="+os.Getenv("GOFLAGS")+" -buildvcs=false -vet=off -ldflags=-w", "NATS_URL=", "NATS_CONTEXT=")}
	must(t, os.Mkdir(l.dir, 0o700))
	if fromClone {
		bin := filepath.Join(home, "bin")
		l.env = append(l.env, "CGO_ENABLED=0", "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"))
		l.clone()
	}
	return l
}

// clone copies what a commit of the working tree would hold.
func (l *learner) clone() {
	listing, err := exec.Command("git", "-C", repository, "ls-files", "-z", "--cached", "--others", "--exclude-standard").Output()
	must(l.t, err)
	for name := range strings.SplitSeq(strings.TrimSuffix(string(listing), "\x00"), "\x00") {
		if text, err := os.ReadFile(filepath.Join(repository, name)); err == nil { // else it has been deleted
			saveText(l.t, filepath.Join(l.dir, name), string(text))
		}
	}
}

func (l *learner) follow(b block) {
	switch b.language {
	case "console":
		for _, session := range strings.Split("\n"+b.text, "\n$ ")[1:] {
			command, shown, _ := strings.Cut(session, "\n")
			l.enter(command, shown)
		}
	case "go":
		l.edit(b.file, b.text, b.text)
	case "diff":
		side := func(without string) string {
			return regexp.MustCompile(`(?m)^(?:[`+without+`].*\n|.)`).ReplaceAllString(b.text, "")
		}
		l.edit(b.file, side("+"), side("-"))
	case "text":
		if l.subscriber != nil {
			l.subscriber.awaitOutput(patternOf(b.text))
			l.subscriber.wantExit(0)
		}
	default:
		l.t.Fatalf("the tutorial has a %q block, which this test cannot follow", b.language)
	}
}

func (l *learner) edit(name, before, after string) {
	path := filepath.Join(l.dir, name)
	text := readText(l.t, path)
	if strings.Count(text, before) != 1 {
		l.t.Fatalf("%s does not hold this once:\n%s", name, before)
	}
	saveText(l.t, path, strings.Replace(text, before, after, 1))
}

// enter departs from the page only to use free ports, and to leave the user's nats contexts unread.
func (l *learner) enter(command, shown string) {
	_, noCLI := exec.LookPath("nats")
	switch words := strings.Fields(command); {
	case words[0] == "cd":
		l.dir = filepath.Join(l.dir, words[1])
	case words[1] == "install" && !fromClone:
		l.t.Log("without RINGBUS_TEST_CLONE, this test's own worker stands in for: ", command)
	case words[1] == "install":
		l.run(command, shown)
		l.run("w=$(command -v worker) && test $w = $GOBIN/worker && env -i PATH= $w demo", "…4 of 4 found…")
	case words[0] == "nats" && noCLI != nil:
		l.t.Log("nats is not on the PATH, so this step is skipped: ", command)
	case words[1] == "run" && !strings.Contains(command, "--input"):
		l.worker = l.open(command+" --listen 127.0.0.1:0 --http 127.0.0.1:0", shown)
		l.env = append(l.env, "NATS_URL="+l.worker.awaitOutput(`NATS +(\S+)`))
	case words[1] == "sub":
		l.subscriber = l.open(command+" --no-context", shown)
	case words[0] == "nats":
		l.run(command+" --no-context", shown)
	default:
		l.run(command, shown)
	}
}

func (l *learner) shell(command string) *exec.Cmd {
	cmd := exec.Command("sh", "-c", command)
	cmd.Dir, cmd.Env = l.dir, l.env
	return cmd
}

// run expects a command to fail exactly when the page shows it failing.
func (l *learner) run(command, shown string) {
	l.t.Helper()
	printed, err := l.shell(command).CombinedOutput()
	if (err != nil) != strings.Contains(shown, "FAIL") || !regexp.MustCompile(patternOf(shown)).Match(printed) {
		l.t.Fatalf("$ %s\n%s\nended with %v, but the page shows:\n%s", command, printed, err, shown)
	}
}

// open leaves a command running, as in a terminal of its own.
func (l *learner) open(command, shown string) *process {
	p := launch(l.t, l.shell("exec "+command))
	p.awaitOutput(patternOf(shown))
	return p
}

// patternOf reads … as any text, which may be none.
func patternOf(shown string) string {
	return "(?s)" + regexp.MustCompile(`\n?…\n?`).ReplaceAllString(regexp.QuoteMeta(strings.TrimSpace(shown)), ".*")
}

func (l *learner) serveWithoutCompiler() {
	server := serve(l.t, "127.0.0.1:0")
	client := connect(l.t, server.URL())
	alerts := subscribe(l.t, client, "alerts.>")
	cmd := exec.Command(filepath.Join(l.dir, "served"))
	cmd.Dir, cmd.Env = l.t.TempDir(), []string{"PATH=", "NATS_URL=" + server.URL()}
	program := launch(l.t, cmd)
	eventually.True(l.t, "the program reports a jump", func() bool {
		must(l.t, client.Publish("sensors.a", []byte(`[{"celsius": 0}, {"celsius": 50}]`)))
		waiting, _, _ := alerts.Pending()
		return waiting > 0 || program.hasExited()
	})
	program.signal(syscall.SIGTERM)
	program.wantExit(0)
	wantNext(l.t, alerts, "alerts.a", `{"celsius":50,"change":50}`)
}
