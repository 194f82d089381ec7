package halt_test

import (
	"testing"

	"github.com/ringbus/ringbus/internal/state/halt"
	"github.com/ringbus/ringbus/internal/testing/halttest"
)

func TestAPrintedFlagCoversOnlyItsHaltUpToItsBound(t *testing.T) {
	id := halt.New("removed", "a", "b")
	accepted := halttest.NamedIn("run with " + id.UpTo(7).LossFlag() + ", or try --accept-replay later")
	for other, want := range map[halt.ID]bool{
		id: true, id.UpTo(7): true, id.UpTo(8): false,
		halt.New("deleted", "a", "b"): false, halt.New("removed", "ab"): false, halt.New("removed", "a", "c"): false,
	} {
		if accepted.Covers(other) != want {
			t.Errorf("%v covers %v: want %v", &accepted, other, want)
		}
	}
}
