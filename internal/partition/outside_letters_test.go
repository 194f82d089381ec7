package partition

import (
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/partition/deadletter"
)

func TestATransportsDeadLetterIsObservedInFullOnlyOnRequest(t *testing.T) {
	var letter nats.Msg
	letter.Header, letter.Data = deadletter.Message("too_large: a cause", "in.a", []byte("a payload"), 1000)
	for show, want := range map[bool][3]string{false: {"in.a", "too_large", ""}, true: {"in.a", "too_large: a cause", "a payload"}} {
		r := &Runner{opts: Options{ShowPayloads: show}}
		r.CountDeadLetters(1, &letter)
		if l := r.stats.Observe().Letters[0]; [3]string{l.Subject, l.Reason, string(l.Payload)} != want {
			t.Errorf("with ShowPayloads %t, got %+v", show, l)
		}
	}
}
