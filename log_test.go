package ringbus_test

import (
	"bytes"
	_ "embed"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ringbus/ringbus"
	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed log_kernel_test.go
var pollSource []byte

func init() {
	check(ringkernel.Register("poll", "log_kernel_test.go", pollSource, ringkernel.Stateful((*Poll).OnVote)))
}

const polling = `
name: polling
durable: %t
topics:
  votes:   {subject: "vote.{key}"}
  tallies: {reply: true}
kernels:
  poll: {use: %s, subscribes: votes, publishes: tallies}
`

// logBuffer holds a log. Writes of a kernel's lines wait while stalled is locked.
type logBuffer struct {
	logtest.Buffer
	stalled sync.Mutex
}

func (b *logBuffer) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("voted")) {
		b.stalled.Lock()
		defer b.stalled.Unlock()
	}
	return b.Buffer.Write(p)
}

func (b *logBuffer) votes() int { return b.Count(`"msg":"voted"`) }

func startPoll(t *testing.T, url, path, text string, backend ringbus.Backend) (*ringbus.Worker, *logBuffer) {
	t.Helper()
	p, err := ringbus.Loader{}.Parse(path, text)
	must(t, err)
	log := &logBuffer{}
	w, err := p.Start(t.Context(), ringbus.Options{URL: url, Backend: backend, Log: slog.New(slog.NewJSONHandler(log, nil))})
	must(t, err)
	t.Cleanup(func() { w.Close() })
	return w, log
}

func TestAKernelLogsBeforeAFaultWhoseIndexOnlyTheDeadLetterHas(t *testing.T) {
	t.Parallel()
	url := serve(t, nil)
	conn := connect(t, url)
	dead, err := conn.SubscribeSync("ring.polling.dead")
	must(t, err)
	w, log := startPoll(t, url, "p.yaml", fmt.Sprintf(polling, false, "poll"), ringbus.Go)
	must(t, conn.Publish("vote.york", []byte(`{"choice": -41, "weight": 0}`)))
	letter, err := dead.NextMsg(eventually.Timeout)
	must(t, err)
	if got, want := letter.Header.Get("Ring-Error"), "index_out_of_range: kernel poll: index out of range [-41] with length 3 at log_kernel_test.go:21"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	must(t, w.Close())
	for _, want := range []string{
		`"msg":"voted","kernel":"poll","key":"york","at":"log_kernel_test.go:20","values":{"in.Choice":-41,"1 / in.Weight":"+Inf"}}`,
		`kernel poll: index out of range at log_kernel_test.go:21"`,
	} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %s:\n%s", want, log)
		}
	}
}

func TestALogThatNobodyReadsHoldsNoRecordUp(t *testing.T) {
	t.Parallel()
	url := serve(t, nil)
	conn := connect(t, url)
	_, log := startPoll(t, url, "p.yaml", fmt.Sprintf(polling, false, "poll"), ringbus.Go)
	const votes = 500
	func() {
		log.stalled.Lock()
		defer log.stalled.Unlock()
		for i := range votes {
			wantAnswer(t, conn, "vote.york", `{"choice": 0, "weight": 1}`, fmt.Sprintf("[%d,0,0]", i+1))
		}
	}()
	eventually.True(t, "each line is written or counted", func() bool {
		lines := log.votes()
		for _, match := range regexp.MustCompile(`"at":"log_kernel_test.go:20","dropped":(\d+)`).FindAllStringSubmatch(log.String(), -1) {
			dropped, _ := strconv.Atoi(match[1])
			lines += dropped
		}
		return lines == votes
	})
}

func TestAReloadAddsMovesAndRemovesALogLine(t *testing.T) {
	if conformance.SkipIfShort(t); !conformance.HasNative() {
		t.Skip("new code needs the native backend")
	}
	t.Parallel()
	dir, url := t.TempDir(), serve(t, &bus.ServerOptions{Data: t.TempDir(), NoSync: true})
	conn, path, text := connect(t, url), filepath.Join(dir, "p.yaml"), fmt.Sprintf(polling, true, "./poll.go:Poll")
	save := func(call string) {
		must(t, os.WriteFile(filepath.Join(dir, "poll.go"), bytes.Replace(pollSource, []byte("c.Log"), []byte(call), 1), 0o600))
	}
	save("// c.Log")
	w, log := startPoll(t, url, path, text, ringbus.Native)
	for i, call := range []string{"// c.Log", "c.Log", "// A comment.\nc.Log", "// c.Log"} {
		save(call)
		next, err := ringbus.Loader{}.Parse(path, text)
		must(t, err)
		must(t, w.ReloadTo(t.Context(), next))
		wantAnswer(t, conn, "vote.york", `{"choice": 0, "weight": 1}`, fmt.Sprintf("[%d,0,0]", i+1))
	}
	must(t, w.Close())
	if log.votes() != 2 || !strings.Contains(log.String(), `"at":"poll.go:20"`) || !strings.Contains(log.String(), `"at":"poll.go:21"`) {
		t.Errorf("want a line from before and from after the call has moved, got:\n%s", log)
	}
}
