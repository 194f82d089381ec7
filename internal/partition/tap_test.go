package partition

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func TestTheStartOfATapDoesNotWaitForALinger(t *testing.T) {
	onEachBackend(t, func(t *testing.T, backend executor.Backend) {
		p, r := parse(""), newHarness(t, &server.Options{})
		p.Stages[0].Graph.Kernels[0].Options = lang.Options{Processing: lang.Batch, Linger: time.Hour}
		r.member = r.newMember(p, "main", memberOptions{backend: backend})
		run(t, r.Runner)
		r.sendValues(1)
		eventually.True(t, "the kernel has the record", func() bool { return r.Counters().In == 1 })
		ctx, cancel := context.WithTimeout(t.Context(), eventually.Timeout)
		defer cancel()
		r.check(r.Retap(ctx, "out"))
		r.expectEcho("out.a", 0)
	})
}
