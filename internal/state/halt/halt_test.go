package halt

import "testing"

func TestAPrintedFlagCoversOnlyItsHaltUpToItsBound(t *testing.T) {
	id := New("removed", "a", "b")
	accepted := NamedIn("run with " + id.UpTo(7).LossFlag() + ", or try --accept-replay later")
	for other, want := range map[ID]bool{
		id: true, id.UpTo(7): true, id.UpTo(8): false,
		New("deleted", "a", "b"): false, New("removed", "ab"): false, New("removed", "a", "c"): false,
	} {
		if accepted.Covers(other) != want {
			t.Errorf("%v covers %v: want %v", &accepted, other, want)
		}
	}
}
