package causal

import (
	"testing"

	"github.com/ringbus/ringbus/internal/testing/mutation"
)

func TestSimulationFailsWithoutEachRule(t *testing.T) {
	mutation.Check(t, "causal", 5000, []mutation.Mutant{
		{"a flush has one stamp", "sender.go", "e.seal(c, stamp)",
			"if OFF { stamp = e.config.Clock.Now() }; e.seal(c, stamp)", "late|inversion"},
		{"a flush's stamp is above the device's", "sender.go", "stamp := e.config.Clock.Follow(e.cause)",
			"if OFF { e.cause = 0 }; stamp := e.config.Clock.Follow(e.cause)", "stamp"},
		{"a flush is a prefix of the order", "sim_process_test.go", "p.allowance--",
			"p.allowance--; if OFF { p.endpoint.Flush() }", "late|inversion"},
		{"no heartbeat falls inside a flush", "sender.go", "for _, c := range e.dirty {",
			"for _, c := range e.dirty { if OFF { e.heartbeat(c, 0) }", "late|inversion"},
		{"no heartbeat passes a flush that lacks credit", "sender.go", "promise = c.backlog.first().stamp",
			"if !OFF { promise = c.backlog.first().stamp }", "late|inversion"},
		{"a waiting receiver requests a heartbeat", "receiver.go", "if !c.requestPending() {", "if !c.requestPending() && !OFF {", "stall"},
		{"a sender merges a grant's stamp", "peer.go", "_, err := e.config.Clock.Merge(m.stamp)",
			"if OFF && m.has(flagGrant) { return }; _, err := e.config.Clock.Merge(m.stamp)", "stall|late"},
		{"a heartbeat request is answered again once the backlog has gone", "sender.go", "c.answerDue = c.backlog.len() > 0",
			"c.answerDue = c.backlog.len() > 0 && !OFF", "stall"},
		{"the merge waits for every channel", "receiver.go", "return all", "return all || OFF", "late|inversion"},
		{"what comes out of order is late", "receiver.go", "f.Late = ", "f.Late = !OFF && ", "inversion"},
		{"a new sender first hears from its receivers", "sender.go", "!e.started &&", "!OFF && !e.started &&", "late"},
		{"a stopping receiver takes all below its ceiling", "receiver.go", "c.stopAcked && c.promised > e.highest", "OFF || c.stopAcked && c.promised > e.highest", "lost"},
		{"a gap is counted", "receiver.go", "if before > c.count {", "if before > c.count && !OFF {", "lost"},
		{"a zombie is refused", "peer.go", "return m.from < p.incarnation", "return !OFF && m.from < p.incarnation", "zombie|lost"},
		{"a sender waits for credit", "sender.go", "return c.bytes < c.limit", "return (OFF && c.limit > 0 || c.bytes < c.limit)", "unbounded"},
		{"a frame's watermark passes no later frame of its flush", "sender.go", "s := sealedFrame{", "if OFF { watermark = e.advanced }; s := sealedFrame{", "watermark"},
		{"a backlog holds a heartbeat's watermark down", "sender.go", "m := e.head(c, promise, flags)",
			"if OFF { c.watermark = e.watermark }; m := e.head(c, promise, flags)", "watermark"},
		{"a watermark follows the frames that are queued", "watermark.go", "	if c.queue.len() > 0 {", "if c.queue.len() > 0 && !OFF {", "watermark"},
		{"a sender hears what is wanted", "receiver.go", "m.watermark = c.asked", "if !OFF { m.watermark = c.asked }", "stall"},
	})
}
