package held

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Move returns the sorter of each of a stage's partitions, given those that it was stopped with, whose records [Check] has passed.
//
// If their number has changed, each record goes to its key's partition, and all get the watermarks of the one with the greatest time.
func Move(st *plan.Stage, old []*snapshot.Snapshot) ([]snapshot.Sorter, error) {
	next := make([]snapshot.Sorter, st.Partitions)
	if len(old) == len(next) {
		for i, s := range old {
			next[i] = s.Sorter
		}
		return next, nil
	}
	var watermarks []byte
	var latest ring.Time
	var common []snapshot.Held // the messages that every partition has a copy of
	for i, s := range old {
		if len(s.Sorter.Watermarks) > 0 && s.Now >= latest {
			watermarks, latest = s.Sorter.Watermarks, s.Now
		}
		var copies []snapshot.Held
		for _, h := range s.Sorter.Held {
			if index, owned := route(st, &h); owned {
				next[index].Held = append(next[index].Held, h)
			} else {
				copies = append(copies, h)
			}
		}
		if i > 0 && !slices.EqualFunc(common, copies, sameMessage) { // one has handled its keys of a message, and another has not
			return nil, fmt.Errorf("stage %s holds messages that only some of its partitions have handled. %s", st.Name, Advice)
		}
		common = copies
	}
	for i := range next {
		s := &next[i]
		s.Watermarks, s.Held = watermarks, append(s.Held, common...)
		slices.SortStableFunc(s.Held, inOrder)
		var size int64
		for j := range s.Held {
			size += s.Held[j].Bytes
		}
		if size > st.Timing.MaxHeld { // the earliest would go on before their time
			return nil, fmt.Errorf("stage %s would hold %d bytes in partition %d, and max_held is %d; raise that, or keep more partitions", st.Name, size, i, st.Timing.MaxHeld)
		}
	}
	return next, nil
}

// route returns the partition that now owns a record, and writes that into its subject if the server did so before.
// It reports false for a message that every partition takes, to keep its own keys or to update its lookups.
func route(st *plan.Stage, h *snapshot.Held) (index int, owned bool) {
	in, key := inputOf(st, h.Topic), h.Key
	if in == nil {
		broadcast := slices.ContainsFunc(st.LinksIn, func(l *plan.Link) bool { return l.Broadcast && h.Topic == "" && l.Number == int(h.Link) })
		return st.PartitionOf(key), !broadcast
	}
	if h.Whole {
		if in.KeyInPayload || in.EventTime != nil && in.Mapping == nil { // as in transport.Takes
			return 0, false
		}
		var err error
		if key, err = in.Subject.AppendKey(nil, h.Subject); err != nil {
			return transport.KeylessPartition, true
		}
	}
	index = st.PartitionOf(key)
	if in.Subject.Partitioned() {
		tokens := strings.Split(h.Subject, ".")
		if at := slices.Index(strings.Split(in.Subject.String(), "."), "{partition}"); at < len(tokens) {
			tokens[at] = strconv.Itoa(index)
			h.Subject = strings.Join(tokens, ".")
		}
	}
	return index, true
}

// sameMessage leaves times out, since each partition of a core pipeline notes its own arrival.
func sameMessage(a, b snapshot.Held) bool {
	return a.Topic == b.Topic && a.Subject == b.Subject && bytes.Equal(a.Data, b.Data)
}

func inOrder(a, b snapshot.Held) int {
	return cmp.Or(cmp.Compare(a.Time, b.Time), cmp.Compare(a.Arrival, b.Arrival))
}

// CheckLevel refuses to give all of a stage's partitions the greatest of their times if one of them still has something to do before it.
// That is a held record, or the tick that closes its keys' period. Either would then count toward a later period.
func CheckLevel(st *plan.Stage, old []*snapshot.Snapshot) error {
	var latest ring.Time
	for _, s := range old {
		latest = max(latest, s.Now)
	}
	for i, s := range old {
		left := ""
		if slices.ContainsFunc(s.Sorter.Held, func(h snapshot.Held) bool { return 0 <= h.Time && h.Time < latest }) {
			left = "a held record"
		}
		for _, kernel := range s.KernelsWithKeys() {
			if st.Timing.Event && s.Now > 0 && TickBetween(st, kernel, s.Now, latest) {
				left = "a tick of kernel " + kernel
			}
		}
		if left != "" {
			return fmt.Errorf("partition %d of stage %s stopped at the time %s and another at %s, with %s in between. %s", i, st.Name, Format(s.Now), Format(latest), left, Advice)
		}
	}
	return nil
}

// TickBetween reports whether two times lie in different periods of a kernel's tick.
func TickBetween(st *plan.Stage, kernel string, a, b ring.Time) bool {
	for i := range st.Graph.Kernels {
		if k := &st.Graph.Kernels[i]; k.Name == kernel && k.Tick > 0 {
			return a/ring.Time(k.Tick) != b/ring.Time(k.Tick)
		}
	}
	return false
}

// Format returns a time as messages and exports write it.
func Format(at ring.Time) string { return time.Unix(0, int64(at)).UTC().Format(time.RFC3339Nano) }
