package executor

import (
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/record/schema"
)

func TestAFullTableGivesAdviceThatFitsItsSettings(t *testing.T) {
	for advice, k := range map[string]*Kernel{
		"set a ttl":               {},
		"shorten its ttl of 1m0s": {TTL: time.Minute},
		"set a ttl, which must be longer than its tick of 5s": {Tick: 5 * time.Second},
	} {
		k.Name, k.MaxKeys, k.Def = "k", 4, definition(&schema.Type{})
		fault := Fault{Kernel: k, Fault: shm.Fault{Code: shm.FaultKeys}}
		want := "kernel k: the state table is full at 4 keys; raise max_keys or " + advice
		if code, cause := fault.Describe(); code != "too_many_keys" || cause != want {
			t.Errorf("got %s: %s\nwant too_many_keys: %s", code, cause, want)
		}
	}
}
