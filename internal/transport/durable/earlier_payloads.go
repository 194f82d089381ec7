package durable

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/partition/unpack"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Revision 3 of the rules reads some messages otherwise than all before it. The functions here find those.
// They look at messages and not at dead letters, since one partition may have refused what another now handles.

const readOtherwise = "has a name of one letter, a time, a bool, a NaN, an index or a long key that is now read otherwise"

// changeInEntry says why an input of the stage reads a log entry otherwise than it did, or returns "".
func changeInEntry(pipeline string, st *plan.Stage, seq uint64, m *nats.Msg) string {
	stored := strings.TrimPrefix(m.Subject, names.RequestPrefix(pipeline))
	for i := range st.Inputs {
		in, subject, copied := &st.Inputs[i], stored, false
		if in.Stream != "" {
			subject, copied = strings.CutPrefix(stored, names.ImportPrefix(pipeline, in.Topic))
		}
		if copied != (in.Stream != "") || !plan.Matches(in.Subject.Filter(), subject) {
			continue
		}
		if change := changeInMessage(in, subject, m); change != "" {
			return fmt.Sprintf("message %d of the log, on topic %s, %s", seq, in.Name(), change)
		}
	}
	return ""
}

func changeInMessage(in *plan.Input, subject string, m *nats.Msg) string {
	if key, err := in.Subject.AppendKey(nil, subject); !in.KeyInPayload && err == nil && len(key) > ring.MaxText {
		return "has a long key, which is no longer a dead letter"
	}
	if stream.IsDeleteMarker(m) || in.MaxBytes > 0 && len(m.Data) > in.MaxBytes {
		return ""
	}
	if header.ReadEncoding(m.Header) != "" {
		return "has the header " + header.ContentEncoding + ", which is no longer ignored"
	}
	switch _, packed := unpack.Message(m, in.MaxBytes); {
	case packed != nil && in.Format.FixedSize(): // any other codec refused it too
		return "is compressed, and no longer taken for records"
	case packed == nil && in.Codec.ReadsOtherwise(m.Data):
		return readOtherwise
	}
	return ""
}

// changeInHeld is changeInEntry for the records that a snapshot holds for sorting, since a replay decodes those again.
func changeInHeld(st *plan.Stage, snap *snapshot.Snapshot) string {
	for i := range snap.Sorter.Held {
		h := &snap.Sorter.Held[i]
		for j := range st.Inputs {
			if in := &st.Inputs[j]; in.Topic == h.Topic && changeInMessage(in, h.Subject, &nats.Msg{Header: h.Header, Data: h.Data}) != "" {
				return fmt.Sprintf("a held record of topic %s %s", in.Name(), readOtherwise)
			}
		}
	}
	return ""
}

// checkUnevenStop notes as a loss a message that is now read otherwise, if an earlier release handled it in only some partitions.
// With keys in the payload, a good record belongs to its key's partition and a bad one to partition 0.
// So a record that changes sides may be left to a partition that is past it.
func (u *upgrader) checkUnevenStop(ctx context.Context, change *stageChange) error {
	st := change.planned
	otherRules := func(c storedCommit) bool {
		return c.Behaviour != st.Earlier.Behaviour && c.Behaviour != st.Earlier.Revision2
	}
	if change.running || slices.ContainsFunc(change.commits, otherRules) ||
		!slices.ContainsFunc(st.Inputs, func(in plan.Input) bool { return in.KeyInPayload && in.Lookup == nil }) {
		return nil
	}
	byPosition := func(a, b storedCommit) int { return cmp.Compare(a.Position.Seq, b.Position.Seq) }
	behind, ahead := slices.MinFunc(change.commits, byPosition), slices.MaxFunc(change.commits, byPosition)
	if ahead.Base = behind.Position.Seq; ahead.Base == ahead.Position.Seq {
		return nil
	}
	span, err := u.replays.readSpan(ctx, &ahead, st)
	if err == nil && span.readOtherwise != "" {
		change.losses = append(change.losses, fmt.Sprintf("%s, and only some partitions of stage %s have handled it, so its records may be passed over. "+
			"Run the earlier release in one worker, and stop that with SIGTERM", span.readOtherwise, st.Name))
	}
	return err
}
