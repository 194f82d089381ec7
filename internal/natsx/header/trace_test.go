package header

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

func TestOnlyAValidTraceParentIsRead(t *testing.T) {
	const trace, span = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
	const ids = "-" + trace + "-" + span + "-"
	read := func(parents ...string) Trace {
		return ReadTrace(nats.Header{TraceParent: parents, TraceState: {"a=1"}})
	}
	for _, parent := range []string{"00" + ids + "01", "00" + ids + "ff", "\t00" + ids + "00 ", "cc" + ids + "01", "cc" + ids + "01-more"} {
		if got, want := read(parent), (Trace{strings.TrimSpace(parent), "a=1"}); got != want {
			t.Errorf("%q gave %q", parent, got)
		}
	}
	for _, parents := range [][]string{
		nil, {""}, {"text"}, {"00" + ids + "01", "00" + ids + "01"},
		{"ff" + ids + "01"}, {"0g" + ids + "01"}, {"00" + ids + "1"}, {"00" + ids + "0x"}, {"00" + strings.ToUpper(ids) + "01"},
		{"00" + strings.ReplaceAll(ids, "-", "0") + "01"},
		{"00" + ids + "01-more"}, {"cc" + ids + "01more"}, {"cc" + ids + "01-" + strings.Repeat("x", maxTraceBytes)},
		{"00-" + strings.Repeat("0", 32) + "-" + span + "-01"}, {"00-" + trace + "-" + strings.Repeat("0", 16) + "-01"},
	} {
		if got := read(parents...); !got.Empty() {
			t.Errorf("%.80q gave %.80q", parents, got)
		}
	}
}
