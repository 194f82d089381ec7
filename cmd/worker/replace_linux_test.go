package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func TestReplaceLosesNothingAmongSeveralWorkers(t *testing.T) {
	coreAndDurable(t, tickets, func(r *ticketRig) {
		first, second := r.version(1), r.version(2)
		old := []*process{r.start(first, "--max-partitions", "1"), r.start(first, "--stage", "b"), r.start(first), r.start(first)}
		old[3].awaitOutput(`standing by`)
		stop := r.keepSending()
		var next []*process
		for _, flags := range [][]string{{"--stage", "a"}, {"--stage", "b", "--max-partitions", "2"}, {"--stage", "b", "--max-partitions", "1"}} {
			next = append(next, launch(r.t, r.command(second, append(flags, "--replace")...)))
		}
		wantReplaced(old...)
		stop()
		r.verify(2)

		stop = r.keepSending()
		r.replace(first, next...)
		stop()
		r.verify(1)
	})
}

func TestReplaceAnswersEachRequestOnce(t *testing.T) {
	coreAndDurable(t, strings.Replace(tickets, `{subject: "out.{key}"}`, "{reply: true}", 1), func(r *ticketRig) {
		old := r.start(r.version(1))
		stop := r.keepSending()
		r.replace(r.version(3), r.replace(r.version(2), old))
		stop()
		r.verify(3)
	})
}

func TestReplaceFollowsChangesOfWiring(t *testing.T) {
	coreAndDurable(t, tickets, func(r *ticketRig) {
		worker := r.start(r.version(1))
		stop := r.keepSending()
		added := []string{"publishes: [middle]}", "publishes: [early]}\n  more: {use: pass_tickets, stage: c, subscribes: [early], publishes: [middle]}", "middle: {}", "middle: {}\n  early: {}"}
		worker = r.replace(r.version(2, added...), worker)
		worker = r.replace(r.version(3, "stage: a", "stage: front", "a: {part", "front: {part", "in:  ", "source:", "[in]", "[source]"), worker)
		stop()
		r.verify(3)

		r.replace(r.version(4, "in.{key}", "other.{key}"), worker)
		must(r.t, r.client.Publish("other.0", []byte(`{"id":-1}`)))
		eventually.True(r.t, "the new subject is read", func() bool { return int64(r.received()) > r.sent.Load() })
	})
}

func TestASuccessorHandsInheritedInputOver(t *testing.T) {
	r := newTicketRig(t, tickets)
	old, second := r.start(r.version(1)), r.version(2)
	stop := r.keepSending()
	next := r.replace(second, old)
	r.start(second, "--replace").awaitOutput(`standing by`) // beside its own version, the flag does nothing
	next.signal(syscall.SIGTERM)
	next.wantExit(0)
	stop()
	counts := map[[2]int64]bool{} // a hand-over may change the order
	eventually.True(t, "each ticket has a result", func() bool { return int64(r.received()) >= r.sent.Load() })
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, result := range r.results {
		counts[[2]int64{result.ID % ticketKeys, result.Count}] = true
	}
	if len(counts) != len(r.results) || int64(len(counts)) != r.sent.Load() {
		t.Errorf("%d tickets have %d results, with %d counts", r.sent.Load(), len(r.results), len(counts))
	}
}

func TestReplaceLetsFeedbackRunOut(t *testing.T) {
	r := newTicketRig(t, strings.NewReplacer(
		"middle: {}", "middle: {}\n  there: {}\n  back: {feedback: true}",
		"subscribes: [in], publishes: [middle]}", "subscribes: [in, back], publishes: [there]}\n  return: {use: return_tickets, stage: b, subscribes: [there], publishes: {back: back, out: middle}}",
	).Replace(tickets))
	old := r.start(r.version(1))
	stop := r.keepSending()
	r.replace(r.version(2), old)
	stop()
	eventually.True(t, "each ticket has a result", func() bool { return int64(r.received()) == r.sent.Load() })
}

func TestARefusalDoesNotDisturbTheRunningVersion(t *testing.T) {
	coreAndDurable(t, tickets, func(r *ticketRig) {
		old := r.start(r.version(1))
		stop := r.keepSending()
		r.wantRefusal(r.version(2, "count_tickets", "total_tickets"), `kernel count stored field Count as int64, and it is now gone.*worker ctl export`)
		r.wantRefusal(r.version(2, "stage: b", "stage: a", "b: {partitions: 3}", ""), `kernel count is no longer in this stage`)
		r.wantRefusal(r.version(2, "partitions: 3", "partitions: 4"), `stage b runs with 3 partitions.*worker ctl partitions`)
		r.wantRefusal(r.version(2, `"in.{key}"`, `"in.{key}", stream: ABSENT`), `ABSENT`)
		if strings.Contains(r.pipeline, "durable") {
			r.wantRefusal(r.version(2, "durable: true", ""), `durable is false here and true there`)
			_, err := jetStreamOf(r.t, r.client).CreateStream(r.t.Context(), jetstream.StreamConfig{Name: "TAKEN", Subjects: []string{"taken.>"}})
			must(r.t, err)
			r.wantRefusal(r.version(2, "out.{key}", "taken.{key}"), `stream TAKEN already stores`)
		}
		plain := launch(r.t, r.command(r.version(2)))
		plain.awaitOutput(`another version of this pipeline is running on \S+; add --replace`)
		plain.wantExit(1)
		stop()
		r.verify(1)
		if strings.Contains(old.printed.String(), "suspending") {
			r.t.Error("the running version was suspended")
		}
	})
}

func TestTheOldVersionGoesOnIfTheNewOneEndsMidway(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "stopped": syscall.SIGTERM} {
		t.Run(name, func(t *testing.T) {
			coreAndDurable(t, tickets, func(r *ticketRig) {
				old := r.start(r.version(1))
				r.publish(true)
				old.awaitOutput(`waits at the gate`)
				stop := r.keepSending()
				next := launch(r.t, r.command(r.version(2), "--replace"))
				old.awaitOutput(`suspending the partitions`)
				next.signal(signal)
				eventually.True(r.t, "the new worker exits", next.hasExited)
				must(r.t, os.WriteFile(r.gate, nil, 0o600))
				old.awaitOutput(`this version goes on`)
				stop()
				r.verify(1)
				old.awaitReadiness(http.StatusOK, "ready")
			})
		})
	}
}

func TestAnOldWorkerMayStopMidway(t *testing.T) {
	coreAndDurable(t, tickets, func(r *ticketRig) {
		first := r.version(1)
		owner, standby := r.start(first), r.start(first)
		r.publish(true)
		owner.awaitOutput(`waits at the gate`)
		r.send(100)
		next := launch(r.t, r.command(r.version(2), "--replace"))
		owner.awaitOutput(`suspending the partitions`)
		owner.signal(syscall.SIGTERM)
		owner.awaitReadiness(http.StatusServiceUnavailable, "stopping")
		r.send(100)
		must(r.t, os.WriteFile(r.gate, nil, 0o600))
		owner.wantExit(0)
		wantReplaced(standby)
		next.awaitOutput(`is ready`)
		r.verify(2)
	})
}

func TestTheOldVersionComesBackIfTheNewOneCannotStart(t *testing.T) {
	r := newTicketRig(t, tickets+"durable: true\n")
	first := r.version(1)
	old := []*process{r.start(first, "--max-partitions", "2"), r.start(first)}
	stop := r.keepSending()
	next := launch(t, r.command(r.version(2, "durable: true", "durable: true\nstorage: {replicas: 3}"), "--replace")) // which only a try shows
	next.awaitOutput(`(?s)replaced the workers of another version.*with 3 replicas`)
	next.wantExit(1)
	stop()
	r.verify(1)
	r.replace(r.version(3), old...)
	r.verify(3)
}

func TestTheOldVersionKeepsStateThatItCouldNotSave(t *testing.T) {
	r := newTicketRig(t, tickets)
	r.start(r.version(1))
	stop := r.keepSending()
	js := jetStreamOf(t, r.client)
	store, err := js.Stream(t.Context(), "OBJ_RING_tickets")
	must(t, err)
	config := store.CachedInfo().Config
	config.MaxMsgSize = 16
	_, err = js.UpdateStream(t.Context(), config)
	must(t, err)
	r.wantRefusal(r.version(2), `did not stop cleanly: the state was not saved`)
	stop()
	r.verify(1)
}

func TestReplaceGoesOnInAStream(t *testing.T) {
	coreAndDurable(t, strings.Replace(tickets, `"in.{key}"`, `"in.{key}", stream: IN, start: all`, 1), func(r *ticketRig) {
		_, err := jetStreamOf(r.t, r.client).CreateStream(r.t.Context(), jetstream.StreamConfig{Name: "IN", Subjects: []string{"in.*"}})
		must(r.t, err)
		old := r.start(r.version(1))
		stop := r.keepSending()
		r.replace(r.version(2), old)
		stop()
		r.verify(2)
	})
}

func TestReplaceKeepsTheRowsOfALookup(t *testing.T) {
	stamped := strings.NewReplacer("middle: {}", "middle: {}\n  counted: {}\n  rows: {subject: \"rows.{key}\"}", "publishes: [out]", "publishes: [counted]").Replace(tickets) +
		"  stamp: {use: stamp_tickets, stage: b, subscribes: [counted], publishes: [out], barriers: [all], tables: {rows: {topic: rows, max_rows: 100}}}\n"
	coreAndDurable(t, stamped, func(r *ticketRig) {
		put := func(edition int) {
			for key := range ticketKeys {
				must(r.t, r.client.Publish(fmt.Sprint("rows.", key), fmt.Appendf(nil, `{"id":0,"edition":%d}`, edition)))
			}
			must(r.t, r.client.Flush())
			r.ctl("barrier all", `passed`)
		}
		old := r.start(r.version(1))
		put(7)
		stop := r.keepSending()
		r.wantRefusal(r.version(2, "max_rows: 100", "max_rows: 2"), `max_rows is now below their number`)
		if strings.Contains(old.printed.String(), "suspending") {
			r.t.Error("the running version was suspended")
		}
		r.replace(r.version(2), old)
		stop()
		r.verify(7)
		put(8)
		r.verify(8)
	})
}

func TestReplaceNeedsNoPermissionsOfItsOwn(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const pipeline = `
name: means
topics:
  values: {subject: "values.{key}"}
  means:  {reply: true}
kernels:
  mean: {use: ewma, subscribes: [values], publishes: [means], params: {alpha: 0.5}}
`
	for text, permissions := range map[string]string{
		pipeline: manualsPermissions(t, "Stages and leases", "Saved state", answering),
		strings.Replace(pipeline, "{reply: true}", `{subject: "means.{key}"}`, 1) + "durable: true": manualsPermissions(t, "A durable pipeline", answering),
	} {
		s := serveFor(t, text, usersConfig(permissions))
		old, admin := launchRestricted(t, s, text)
		old.awaitOutput("is ready")
		if text = strings.Replace(text, "0.5", "0.25", 1); strings.Contains(text, "durable") { // the log gains a subject
			text = strings.NewReplacer("topics:", "topics:\n  more: {subject: \"more.{key}\"}", "[values]", "[values, more]").Replace(text)
		}
		next, _ := launchRestricted(t, s, text, "--replace")
		eventually.True(t, "the old worker exits", func() bool {
			_, err := admin.Request("values.a", []byte(`{"value":1}`), 20*time.Second)
			must(t, err)
			return old.hasExited()
		})
		old.wantExit(0)
		next.stopUnrefused()
	}
}

func TestStateThatComesAfterTheCheckIsNotLost(t *testing.T) {
	coreAndDurable(t, tickets, func(r *ticketRig) {
		old := r.start(r.version(1))
		r.publish(true)
		old.awaitOutput(`waits at the gate`)
		next := launch(r.t, r.command(r.version(2, "count_tickets", "total_tickets"), "--replace")) // the kernel has no key yet
		old.awaitOutput(`suspending the partitions`)
		r.send(100)
		must(r.t, os.WriteFile(r.gate, nil, 0o600))
		next.awaitOutput(`which goes on: .*kernel count stored field Count`)
		next.wantExit(1)
		r.verify(1)
	})
}

func TestARestartedWorkerDoesNotTakeItsPartitionsBack(t *testing.T) {
	r := newTicketRig(t, tickets)
	first := r.version(1)
	old := r.start(first, "--replace")
	r.verify(1)
	next := r.replace(r.version(2), old)
	r.wantRefusal(first, `this version was replaced.*touch its pipeline file`)
	r.verify(2)
	must(t, os.Chtimes(first, time.Time{}, time.Now().Add(time.Second)))
	r.replace(first, next)
	r.verify(1)
}

func TestReplaceNamesAWorkerOfAnEarlierRelease(t *testing.T) {
	r := newTicketRig(t, tickets)
	bucket, err := jetStreamOf(t, r.client).CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "RING_tickets_leases"})
	must(t, err)
	var beat int
	renew := func() { // as that release does
		beat++
		table, err := json.Marshal(map[string]any{
			"version": map[string]string{"name": "tickets"}, "lease_ns": time.Minute, "epoch": 1, "workers": map[string]any{"earlier": map[string]int{"beat": beat, "joined": 1}},
		})
		must(t, err)
		_, err = bucket.Put(t.Context(), "table", table)
		must(t, err)
	}
	renew()
	next := launch(t, r.command(r.version(2), "--replace"))
	eventually.True(t, "the new worker exits", func() bool { renew(); return next.hasExited() })
	next.awaitOutput(`earlier runs an earlier release of Ringbus, which does not know --replace`)
	next.wantExit(1)
}

func TestReplaceNeedsJetStreamOnlyIfAnotherWorkerRuns(t *testing.T) {
	r := newTicketRig(t, tickets)
	r.url = serve(t, "127.0.0.1:0").URL()
	old := r.start(r.version(1), "--replace")
	next := launch(t, r.command(r.version(2), "--replace"))
	next.awaitOutput(`start NATS with -js.*--replace works only among workers that take leases from one JetStream`)
	next.wantExit(1)
	old.awaitReadiness(http.StatusOK, "ready")
}
