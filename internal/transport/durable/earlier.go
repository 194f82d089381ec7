package durable

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// changeSinceRelease says why this release may not repeat what one of [plan.Earlier] computed above a commit's base,
// or returns "" if it does. Their rules differ only in how messages are read and, for revision 1, for failed calls, full tables and deletes. Each of those
// leaves a trace in the log, so a replay that has no such trace is the same under both. Only a c.fail that was ignored leaves none.
func (r *replayChecker) changeSinceRelease(ctx context.Context, c *storedCommit, st *plan.Stage) (string, error) {
	revision1 := c.Behaviour == st.Earlier.Behaviour
	if revision1 && st.Earlier.Change != "" {
		return st.Earlier.Change, nil
	}
	if i := slices.IndexFunc(st.Graph.Kernels, mayFailOnAnyThread); revision1 && i >= 0 && c.Backend == "cuda" {
		return fmt.Sprintf("c.fail in the hand-written CUDA of kernel %s now acts on every thread", st.Graph.Kernels[i].Name), nil
	}
	span, err := r.readSpan(ctx, c, st)
	if err != nil {
		return "", err
	}
	if span.readOtherwise != "" {
		return span.readOtherwise, nil
	}
	if revision1 && span.deleteOn != "" {
		return fmt.Sprintf("topic %s had a delete, which now reaches only ports that ask for deletes", span.deleteOn), nil
	}
	snap, err := r.snapshots.Load(ctx, c.Snapshot)
	if snapshot.Lost(err) {
		return "", nil // the partition's own start halts
	} else if err != nil {
		return "", err
	}
	if !revision1 { // which held no records
		return changeInHeld(st, snap), nil
	}
	for i := range st.Graph.Kernels {
		if change := span.changeIn(st, &st.Graph.Kernels[i], snap); change != "" {
			return change, nil
		}
	}
	return "", nil
}

// mayFailOnAnyThread reports whether a kernel has hand-written CUDA in which a thread other than 0 could call c.fail.
func mayFailOnAnyThread(k executor.Kernel) bool {
	return k.Def.Threads > 1 && strings.Contains(k.CUDASource, "fail")
}

// replaySpan is what the log holds for one partition between a commit's base and the commit.
type replaySpan struct {
	bytes    int // of its entries, and so at least their number of records
	letters  []storedLetter
	deleteOn string // a topic with a delete that some port no longer gets

	readOtherwise string // why some entry now gives other records
}

type storedLetter struct{ code, cause, subject string }

// readSpan reads a partition's entries and dead letters. A batch lies together in the log, so a letter belongs to the commit that follows it.
func (r *replayChecker) readSpan(ctx context.Context, c *storedCommit, st *plan.Stage) (span replaySpan, _ error) {
	pipeline, entries := r.Plan.Name, r.routing.filters(st, c.Index)
	commits := names.LogPrefix(pipeline) + "commit.>"
	log, err := streamreader.Follow(ctx, r.Bus, streamreader.Options{
		Stream: r.reader.stream, Filters: plan.Cover(append([]string{r.Plan.DeadSubject, commits}, entries...)), From: c.Base + 1, Log: r.Log, ReadersPerConn: r.routing.partitions,
		CheckGap: func(streamreader.Gap, func() (*jetstream.StreamInfo, error)) error { return nil }, // for the progress markers; the claim finds losses
	})
	if err != nil {
		return span, asStreamLoss(r.reader.stream, err)
	}
	defer log.Close()
	var letters []storedLetter // of the batch that is being read
	for {
		failed := log.Err() // before the Take, which then leaves nothing behind
		for _, m := range log.Take() {
			switch {
			case m.Msg == nil:
			case m.Msg.Subject == r.Plan.DeadSubject:
				code, cause, _ := strings.Cut(m.Msg.Header.Get(deadletter.HeaderError), ": ")
				letters = append(letters, storedLetter{code, cause, m.Msg.Header.Get(deadletter.HeaderSubject)})
			case plan.Matches(commits, m.Msg.Subject):
				var commit Commit
				if m.Msg.Subject == names.Commit(pipeline, c.Stage, c.Index) && json.Unmarshal(m.Msg.Data, &commit) == nil && lastEntryOf(commit.Position) > c.Base {
					span.letters = append(span.letters, letters...)
				}
				letters = letters[:0]
			case m.Seq <= lastEntryOf(c.Position):
				span.addEntry(pipeline, st, c.Index, m.Msg)
				if span.readOtherwise == "" {
					span.readOtherwise = changeInEntry(pipeline, st, m.Seq, m.Msg)
				}
			}
			if m.Seq >= c.seq {
				return span, nil
			}
		}
		if failed != nil {
			return span, asStreamLoss(r.reader.stream, failed)
		}
		select {
		case <-log.Ready():
		case <-ctx.Done():
			return span, context.Cause(ctx)
		}
	}
}

func (s *replaySpan) addEntry(pipeline string, st *plan.Stage, index int, m *nats.Msg) {
	if s.bytes += len(m.Data) + 1; !stream.IsDeleteMarker(m) {
		return
	}
	for i := range st.Inputs {
		if in := &st.Inputs[i]; in.WithholdsDeletes() && plan.Matches(storedFilter(pipeline, in, index), m.Subject) {
			s.deleteOn = in.Topic
		}
	}
}

// changeIn says why a kernel may handle the span otherwise than it did, or returns "".
func (s *replaySpan) changeIn(st *plan.Stage, k *executor.Kernel, snap *snapshot.Snapshot) string {
	stateful, freesKeys := k.Def.State != nil, k.TTL > 0 || k.Def.Forgets
	entries, live := storedKeys(snap, k)
	mayFill := stateful && entries+s.bytes > k.ReservedKeys()
	var failed, full bool
	for _, l := range s.letters {
		hidden := l.code == deadletter.ManyFailures || strings.HasSuffix(l.cause, " more)") // it names only the first of several failures
		own := strings.HasPrefix(l.cause, "kernel "+k.Name+": ")
		full = full || own && l.code == "too_many_keys" || hidden && mayFill
		if !hidden && (!own || l.code == "too_many_keys") || !k.Def.Failure.Possible && k.CUDASource == "" {
			continue
		}
		// A failed call used to keep its writes and its results, to renew its key's ttl, and to create a key, which then had ticks.
		failed = true
		if k.Def.Failure.AfterEffects || k.CUDASource != "" || stateful && (k.TTL > 0 || k.Def.Ticks && (freesKeys || hidden || !hadKey(st, k, l.subject, live))) {
			return fmt.Sprintf("a call of kernel %s failed, and a failed call now changes no state and emits nothing", k.Name)
		}
	}
	switch grows := k.KeyBound() > k.ReservedKeys(); {
	case full && failed: // the key of a failed call used to take a place
		return fmt.Sprintf("the table of kernel %s filled up, and a failed call now adds no key to it", k.Name)
	case grows && (full || mayFill && freesKeys && k.Def.Ticks): // a full table reused entries, whose order is that of the ticks
		return fmt.Sprintf("the table of kernel %s may have filled up, and it now grows", k.Name)
	}
	return ""
}

// storedKeys returns how many entries a kernel's table has in a snapshot and, if the kernel has ticks, its live keys.
func storedKeys(snap *snapshot.Snapshot, k *executor.Kernel) (entries int, live map[string]bool) {
	i := slices.IndexFunc(snap.Kernels, func(stored snapshot.Kernel) bool { return stored.Name == k.Name && stored.Layout != nil })
	if i < 0 {
		return 0, nil
	}
	if k.Def.Ticks {
		live = map[string]bool{}
		for entry := range snap.Kernels[i].Live(snap.Now) {
			live[string(snap.Kernels[i].Key(entry))] = true
		}
	}
	return snap.Kernels[i].Len(), live
}

// hadKey reports whether a message's subject shows that a kernel handled it under one of some keys.
func hadKey(st *plan.Stage, k *executor.Kernel, subject string, keys map[string]bool) (had bool) {
	for _, read := range k.Inputs {
		i := slices.IndexFunc(st.Inputs, func(in plan.Input) bool { return slices.Contains(in.Rings, read.Ring) })
		if i < 0 || st.Inputs[i].KeyInPayload {
			return false
		}
		if template := st.Inputs[i].Subject; plan.Matches(template.Filter(), subject) {
			key, err := template.AppendKey(nil, subject)
			if had = err == nil && keys[string(key)]; !had {
				return false
			}
		}
	}
	return had
}
