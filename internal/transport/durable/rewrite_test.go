package durable_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/state/admin"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// inBothModes runs a test on a durable pipeline, and on the same as a core pipeline.
func inBothModes(t *testing.T, pipeline string, test func(r *rig, pipeline string)) {
	t.Parallel()
	t.Run("durable", func(t *testing.T) { test(newRig(t), pipeline) })
	t.Run("core", func(t *testing.T) { test(newRig(t), edited(pipeline, "durable: true", "")) })
}

// rewrite is worker ctl import, with the lines of its file.
func rewrite(ctx context.Context, conn *bus.Conn, pipeline, lines string, drop ...string) error {
	p := planOf(pipeline)
	stored, err := admin.OpenFor(ctx, conn, p)
	if err == nil {
		_, err = stored.Rewrite(ctx, p, admin.Edit{File: must(admin.ReadFile(p, "lines", strings.NewReader(lines))), Drop: drop})
	}
	return err
}

// export returns the stored keys as the lines of a file, and the number of partitions.
func (r *rig) export() (lines string, partitions int) {
	var out bytes.Buffer
	done := must(must(admin.Open(r.t.Context(), r.connect(), "test")).Export(r.t.Context(), &out, nil))
	return out.String(), len(done.Partitions)
}

func TestAnImportThatIsKilledChangesEveryStageOrNone(t *testing.T) {
	inBothModes(t, twoInputs, func(r *rig, pipeline string) {
		w := r.start(pipeline)
		last := must(r.client.SubscribeSync("far.a"))
		r.check(r.client.Publish("in.a", []byte(`{"value":1}`)))
		must(last.NextMsg(timeout)) // a flush would not show that the log has stored the input
		w.quiesce()
		w.drain()
		before, _ := r.export()
		lines, resized := strings.ReplaceAll(before, `"Value":1`, `"Value":7`), pipeline+"stages: {front: {partitions: 2}, back: {partitions: 2}}"

		// Each attempt is killed one write later than the last, until one takes effect.
		for writes := 1; ; writes++ {
			ctx, kill := context.WithCancel(r.t.Context())
			left, l := writes, &link{}
			l.breaksAfter = func(written []byte) bool {
				if bytes.Contains(written, []byte("PUB $O.RING_test.M.")) || bytes.Contains(written, []byte("PUB ring.test.log.")) {
					left--
				}
				if l.down = left == 0; l.down {
					kill()
				}
				return l.down
			}
			conn := must(bus.Connect(r.server.ClientURL(), bus.Options{NATS: []nats.Option{nats.SetCustomDialer(l), nats.NoReconnect()}}))
			id := must(must(conn.JetStream()).Conn().GetClientID())
			err := rewrite(ctx, conn, resized, lines)
			kill()
			conn.Close()
			eventually.True(r.t, "the server has read all of the attempt", func() bool { return r.server.GetClient(id) == nil })

			after, partitions := r.export()
			if after == before && partitions == 2 && err != nil {
				continue
			}
			got := fmt.Sprint(strings.Count(after, "\n"), " keys, ", strings.Count(after, `"Value":7`), " imported, ", partitions, " partitions")
			if got != "3 keys, 3 imported, 4 partitions" || writes == 1 {
				r.t.Fatalf("a kill after %d writes (%v) leaves %s", writes, err, got)
			}
			r.start(resized).drain()
			return
		}
	})
}
