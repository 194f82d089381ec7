package main

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed replace_kernel_test.go
var ticketSource []byte

func init() {
	if os.Getenv(ticketGate) == "" {
		return
	}
	source := bytes.ReplaceAll(ticketSource, []byte("awaitGate(in.Gated)"), nil) // which the kernel language does not allow
	if err := errors.Join(
		ringkernel.Register("count_tickets", "tickets.go", source, ringkernel.Stateful((*CountTickets).OnTicket)),
		ringkernel.Register("total_tickets", "tickets.go", source, ringkernel.Stateful((*TotalTickets).OnTicket)),
		ringkernel.Register("pass_tickets", "tickets.go", source, ringkernel.Stateless((*PassTickets).OnTicket)),
		ringkernel.Register("stamp_tickets", "tickets.go", source, ringkernel.Stateless((*StampTickets).OnTicket)),
		ringkernel.Register("return_tickets", "tickets.go", source, ringkernel.Stateless((*ReturnTickets).OnTicket)),
	); err != nil {
		panic(err)
	}
}

// tickets has two stages, of which the second counts.
const tickets = `
name: tickets
lease: 3s
topics:
  in:     {subject: "in.{key}"}
  middle: {}
  out:    {subject: "out.{key}"}
stages:
  a: {partitions: 2}
  b: {partitions: 3}
kernels:
  pass:  {use: pass_tickets, stage: a, subscribes: [in], publishes: [middle]}
  count: {use: count_tickets, stage: b, subscribes: [middle], publishes: [out], params: {edition: 1}}
`

const ticketKeys = 8

// ticketRig is a server with JetStream, and a client that publishes tickets and collects their results.
type ticketRig struct {
	t         *testing.T
	url, gate string
	client    *nats.Conn
	pipeline  string
	requests  bool // each ticket is a request, and its answer is the result

	sent    atomic.Int64
	mu      sync.Mutex
	results []Ticket
	latest  time.Time
	pause   time.Duration // the longest between two results
}

// coreAndDurable runs a test of a pipeline on core NATS, and durable.
func coreAndDurable(t *testing.T, pipeline string, test func(r *ticketRig)) {
	t.Parallel()
	t.Run("core", func(t *testing.T) { test(newTicketRig(t, pipeline)) })
	t.Run("durable", func(t *testing.T) { test(newTicketRig(t, pipeline+"durable: true\n")) })
}

func newTicketRig(t *testing.T, pipeline string) *ticketRig {
	skipIfShort(t)
	t.Parallel()
	data := t.TempDir()
	server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Data: data, NoSync: true})
	must(t, err)
	t.Cleanup(func() {
		server.Close()
		eventually.True(t, "the server has let go of a killed worker's batch", func() bool { return os.RemoveAll(data) == nil })
	})
	r := &ticketRig{
		t: t, url: server.URL(), gate: filepath.Join(t.TempDir(), "gate"), client: connect(t, server.URL()),
		pipeline: pipeline, requests: strings.Contains(pipeline, "reply: true"),
	}
	subject := "out.*"
	if r.requests {
		subject = "answers.*"
	}
	_, err = r.client.Subscribe(subject, func(m *nats.Msg) {
		var result Ticket
		if err := json.Unmarshal(m.Data, &result); err != nil || result.Count == 0 {
			t.Errorf("the result on %s is %q, with the headers %v", m.Subject, m.Data, m.Header)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.results = append(r.results, result); len(r.results) > 1 {
			r.pause = max(r.pause, time.Since(r.latest))
		}
		r.latest = time.Now()
	})
	must(t, errors.Join(err, r.client.Flush()))
	return r
}

// version returns a file with the pipeline in some edition, after some other edits.
func (r *ticketRig) version(edition int, oldnew ...string) string {
	text := strings.Replace(r.pipeline, "edition: 1", fmt.Sprint("edition: ", edition), 1)
	for i := 0; i < len(oldnew); i += 2 {
		if !strings.Contains(text, oldnew[i]) {
			r.t.Fatalf("the pipeline has no %q", oldnew[i])
		}
		text = strings.ReplaceAll(text, oldnew[i], oldnew[i+1])
	}
	return writeFile(r.t, "tickets.yaml", text)
}

func (r *ticketRig) command(file string, flags ...string) *exec.Cmd {
	cmd := workerCommand(file, append([]string{"--backend", "go", "--server", r.url, "--watchdog", "1h"}, flags...)...)
	cmd.Env = append(cmd.Env, ticketGate+"="+r.gate)
	return cmd
}

func (r *ticketRig) start(file string, flags ...string) *process {
	r.t.Helper()
	return start(r.t, r.command(file, flags...))
}

// replace starts a worker with --replace, and wants some others to exit 0.
func (r *ticketRig) replace(file string, old ...*process) *process {
	r.t.Helper()
	next := r.start(file, "--replace")
	wantReplaced(old...)
	return next
}

func wantReplaced(old ...*process) {
	for _, p := range old {
		p.t.Helper()
		p.wantExit(0)
		p.awaitOutput(`(?s)replaced by workers of another version.* 0 dead, 0 dropped`)
	}
}

// wantRefusal starts a worker with --replace, and wants it to exit 1 with a cause.
func (r *ticketRig) wantRefusal(file, cause string) {
	r.t.Helper()
	refused := launch(r.t, r.command(file, "--replace"))
	refused.awaitOutput(`cannot replace the running version, which goes on: .*` + cause)
	refused.wantExit(1)
}

func (r *ticketRig) ctl(args, pattern string) {
	r.t.Helper()
	runCtl(r.t, r.url, args+" --pipeline tickets", 0, pattern)
}

func (r *ticketRig) publish(gated bool) {
	id := r.sent.Add(1) - 1
	m := &nats.Msg{Subject: fmt.Sprint("in.", id%ticketKeys), Data: fmt.Appendf(nil, `{"id":%d,"gated":%t}`, id, gated)}
	if r.requests {
		m.Reply = fmt.Sprint("answers.", id)
	}
	if err := r.client.PublishMsg(m); err != nil {
		r.t.Error(err)
	}
}

func (r *ticketRig) send(count int) {
	for range count {
		r.publish(false)
	}
	must(r.t, r.client.Flush())
}

// keepSending publishes 1,000 tickets a second until stop is called. It returns once results come.
func (r *ticketRig) keepSending() (stop func()) {
	var stopping atomic.Bool
	var sender sync.WaitGroup
	before := r.received()
	sender.Go(func() {
		for pace := time.Tick(5 * time.Millisecond); !stopping.Load(); <-pace {
			for range 5 {
				r.publish(false)
			}
		}
	})
	stop = func() { stopping.Store(true); sender.Wait() }
	r.t.Cleanup(stop)
	eventually.True(r.t, "each key has a result", func() bool { return r.received() > before+10*ticketKeys })
	return stop
}

func (r *ticketRig) received() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.results)
}

// verify wants one result for each ticket, from a state that has seen all the earlier ones of its key. It then wants a further result from an edition.
func (r *ticketRig) verify(edition int64) {
	r.t.Helper()
	r.send(ticketKeys)
	sent := r.sent.Load()
	eventually.True(r.t, "the last tickets have results", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		last := 0
		for _, result := range r.results {
			if result.ID >= sent-ticketKeys {
				last++
			}
		}
		return last >= ticketKeys
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	seen := map[int64]bool{}
	for _, result := range r.results {
		if seen[result.ID] || result.Count != result.ID/ticketKeys+1 || result.ID >= sent-ticketKeys && result.Edition != edition {
			r.t.Fatalf("the result %+v is repeated, has the wrong count, or is not from edition %d", result, edition)
		}
		seen[result.ID] = true
	}
	if int64(len(seen)) != sent {
		r.t.Fatalf("%d of %d tickets have results", len(seen), sent)
	}
	r.t.Logf("%d tickets; the longest pause was %s", sent, r.pause)
}
