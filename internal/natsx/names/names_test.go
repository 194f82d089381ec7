package names

import "testing"

// A failure here means that existing pipelines would no longer find what they have stored.
func TestNamesNeverChange(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Prefix("p"), "ring.p."},
		{DeadLetters("p"), "ring.p.dead"},
		{Lease("p"), "ring.p.lease"},
		{Control("p", "status"), "ring.p.ctl.status"},
		{Link("p", "s", 12), "ring.p.link.s.12"},
		{LinkFilter("p", "s"), "ring.p.link.s.*"},
		{LogPrefix("p"), "ring.p.log."},
		{Frame("p", "s", 12), "ring.p.log.frame.s.12"},
		{Tick("p", "s", 12), "ring.p.log.tick.s.12"},
		{Watermark("p", "s", 12), "ring.p.log.watermark.s.12"},
		{WatermarkFilter("p", "s"), "ring.p.log.watermark.s.*"},
		{WatermarkRequest("p", "s"), "ring.p.log.wanted.s"},
		{StoredAnnouncements("p", "s"), "ring.p.log.seen.s"},
		{Commit("p", "s", 12), "ring.p.log.commit.s.12"},
		{ImportPosition("p", "t"), "ring.p.log.import.t"},
		{ImportRoot("p"), "ring.p.log.input."},
		{ImportPrefix("p", "t"), "ring.p.log.input.t."},
		{ResentPrefix("p"), "ring.p.resent."},
		{Stream("p"), "RING_p"},
		{SnapshotBucket("p"), "RING_p"},
		{LeaseBucket("p"), "RING_p_leases"},
		{ResentStream("p"), "RINGRESENT_p"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}
