package soak

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus"
	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/durable"
)

// verify compares the stored results with two undisturbed runs, both on the go backend.
//
// A fresh pipeline is given the logged inputs. It has other times, so it speaks only for the results that depend on none.
// Then each stage reads the same log again from its start, with its times and its frames, and must repeat all of its results.
func (s *soak) verify() {
	servers := strings.Join(s.addresses, ",")
	s.runStage(servers, "first")
	s.runStage(servers, "second")
	log := s.read(servers, logStream, 0)
	stored, inputs := s.resultsIn(log), s.inputsIn(s.read(servers, s.source, 0))
	s.t.Logf("%d inputs made %d results, in a log of %d messages", len(inputs), stored.count(""), len(log))
	for _, kind := range []string{"entries.", "timings.", "audits.", "windows.", "dead"} {
		if stored.count(kind) == 0 {
			s.t.Errorf("no result is of the kind %s", kind)
		}
	}
	if pooled, want := s.pooled(stored), stored.count("entries."); pooled != want {
		s.t.Errorf("the results differ: the windows hold %d entries, of %d", pooled, want)
	}
	s.compare("a fresh pipeline", stored.timeIndependent(), s.resultsIn(s.runFresh(inputs)).timeIndependent())

	for _, name := range []string{"second", "first"} { // so that the second does not read the first's new frames
		s.rewind(name)
		s.runStage(servers, name)
	}
	s.compare("a run over the same log", stored, s.resultsIn(s.read(servers, logStream, log[len(log)-1].Seq)))
}

func (s *soak) startInProcess(source string, replicas int, opts ringbus.Options) *ringbus.Worker {
	p, err := ringbus.Parse("soak.yaml", pipeline(source, "go", "go", replicas))
	s.check(err)
	ctx, cancel := context.WithTimeout(s.ctx, timeout)
	defer cancel()
	w, err := p.Start(ctx, opts)
	s.check(err)
	s.t.Cleanup(func() { _ = w.Close() }) // after a failure
	return w
}

func (s *soak) flush(w *ringbus.Worker) {
	ctx, cancel := context.WithTimeout(s.ctx, 5*timeout)
	defer cancel()
	s.check(w.Flush(ctx))
}

// runStage takes a stage to the end of the log, and a tick further. The last windows close once the first stage's watermarks are there.
func (s *soak) runStage(servers, name string) {
	w := s.startInProcess(s.source, len(s.servers), ringbus.Options{URL: servers, Stages: []string{name}})
	s.sleep(tick)
	for index := range partitions[name] {
		s.store(names.Tick("soak", name, index), nil)
	}
	s.flush(w)
	s.check(w.Close())
}

func (s *soak) store(subject string, payload []byte) {
	s.retry(subject+" is stored", func(ctx context.Context) error {
		_, err := s.js.Publish(ctx, subject, payload)
		return err
	})
}

// rewind commits that a stopped stage has no state, and has read nothing.
func (s *soak) rewind(name string) {
	for index := range partitions[name] {
		var last durable.Commit
		s.retry("a commit is read", func(ctx context.Context) error {
			stream, err := s.js.Stream(ctx, logStream)
			if err != nil {
				return err
			}
			m, err := stream.GetLastMsgForSubject(ctx, names.Commit("soak", name, index))
			if err != nil {
				return err
			}
			return json.Unmarshal(m.Data, &last)
		})
		last.Epoch, last.Position, last.Base, last.Snapshot = last.Epoch+1, transport.Position{}, 0, nil
		data, err := json.Marshal(last)
		s.check(err)
		s.store(names.Commit("soak", name, index), data)
	}
}

// runFresh returns the log of a new pipeline, on a server of its own.
func (s *soak) runFresh(inputs []*nats.Msg) []streamreader.Message {
	w := s.startInProcess(logStream, 1, ringbus.Options{Data: s.t.TempDir()})
	conn, err := nats.Connect(w.URL())
	s.check(err)
	defer conn.Close()
	for _, m := range inputs {
		_, err := conn.Request(m.Subject, m.Data, timeout)
		s.check(err)
	}
	s.flush(w)
	log := s.read(w.URL(), logStream, 0)
	s.check(w.Close())
	return log
}

// read returns a stream's messages after a sequence, which must have no gap.
func (s *soak) read(servers, stream string, after uint64) (log []streamreader.Message) {
	ctx, cancel := context.WithTimeout(s.ctx, 5*timeout)
	defer cancel()
	conn, err := bus.Connect(servers, bus.Options{})
	s.check(err)
	defer conn.Close()
	info, err := streamreader.Describe(ctx, conn, stream, nil)
	s.check(err)
	t, err := streamreader.Follow(ctx, conn, streamreader.Options{Stream: stream, From: after + 1})
	s.check(err)
	defer t.Close()
	for after < info.State.LastSeq {
		select {
		case <-t.Ready():
		case <-time.After(timeout):
			s.check(fmt.Errorf("%s cannot be read beyond sequence %d", stream, after))
		}
		s.check(t.Err())
		for _, m := range t.Take() {
			if after++; m.Seq != after {
				s.check(fmt.Errorf("%s lacks sequence %d", stream, after))
			}
			log = append(log, m)
		}
	}
	return log
}

// inputsIn returns a log's inputs, which must be those that were acknowledged.
func (s *soak) inputsIn(log []streamreader.Message) (inputs []*nats.Msg) {
	for _, m := range log {
		if !strings.HasPrefix(m.Msg.Subject, "payments.") {
			continue
		}
		inputs = append(inputs, m.Msg)
		if id := m.Msg.Header.Get(jetstream.MsgIDHeader); id != strconv.Itoa(len(inputs)) {
			s.check(fmt.Errorf("JetStream has input %s at sequence %d, where input %d is due", id, m.Seq, len(inputs)))
		}
	}
	if want := s.acknowledged.Load(); uint64(len(inputs)) != want {
		s.check(fmt.Errorf("JetStream has %d inputs, and acknowledged %d", len(inputs), want))
	}
	return inputs
}

// results holds records in order by their subject. Dead letters of different partitions have no order, so those are sorted.
type results map[string][]string

func (s *soak) resultsIn(log []streamreader.Message) results {
	found, stamps := results{}, map[string]string{}
	for _, m := range log {
		subject, header, records := m.Msg.Subject, m.Msg.Header, []json.RawMessage{m.Msg.Data}
		switch kind, _, _ := strings.Cut(subject, "."); {
		case subject == "ring.soak.dead":
			name := "dead letters of " + header.Get("Ring-Subject")
			found[name] = append(found[name], header.Get("Ring-Error")+": "+string(m.Msg.Data))
			continue
		case kind == "ring", kind == "payments":
			continue
		case kind == "timings", kind == "audits":
			records = nil
			s.check(json.Unmarshal(m.Msg.Data, &records))
		}
		for _, record := range records {
			found[subject] = append(found[subject], string(record))
		}
		stamp := header.Get("Ring-Hlc")
		if stamp <= stamps[subject] {
			s.t.Errorf("the stamp of %s at sequence %d is %q, after %q", subject, m.Seq, stamp, stamps[subject])
		}
		stamps[subject] = stamp
	}
	for name, records := range found {
		if strings.HasPrefix(name, "dead") {
			slices.Sort(records)
		}
	}
	return found
}

func (r results) count(prefix string) (count int) {
	for name, records := range r {
		if strings.HasPrefix(name, prefix) {
			count += len(records)
		}
	}
	return count
}

func (r results) timeIndependent() results {
	r = maps.Clone(r)
	maps.DeleteFunc(r, func(name string, _ []string) bool {
		return strings.HasPrefix(name, "timings.") || strings.HasPrefix(name, "windows.")
	})
	return r
}

func (s *soak) pooled(r results) (entries int) {
	for _, pool := range []string{"red", "green", "blue"} {
		for _, record := range r["windows."+pool] {
			var window Timing
			s.check(json.Unmarshal([]byte(record), &window))
			entries += int(window.Count)
		}
	}
	return entries
}

// compare reports the first difference of each key.
func (s *soak) compare(reference string, got, want results) {
	both := maps.Clone(got)
	maps.Copy(both, want)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		got, want, same := got[name], want[name], 0
		for same < min(len(got), len(want)) && got[same] == want[same] {
			same++
		}
		if same < max(len(got), len(want)) {
			s.t.Errorf("the results differ from those of %s: %s has %d, not %d, and after %d come %.200s, not %.200s",
				reference, name, len(got), len(want), same, got[same:min(same+2, len(got))], want[same:min(same+2, len(want))])
		}
	}
}
