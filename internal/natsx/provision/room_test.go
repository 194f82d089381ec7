package provision

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestRoomIsInBytesOfOneReplica(t *testing.T) {
	// One stream of three replicas holds 100 bytes, and has a max_bytes of 400.
	used := func(limit int64) jetstream.Tier {
		return jetstream.Tier{Store: 300, ReservedStore: 400, Limits: jetstream.AccountLimits{MaxStore: limit}}
	}
	for name, account := range map[string]*jetstream.AccountInfo{
		"no tiers": {Tier: used(3000)},
		"tiers":    {Tiers: map[string]jetstream.Tier{"R1": used(5), "R3": used(1000)}},
	} {
		if got, want := roomOf(account, 3), (Room{Unused: 900, Unreserved: 600, PerStream: Unbounded}); got != want {
			t.Errorf("with %s the room is %+v, want %+v", name, got, want)
		}
	}
}
