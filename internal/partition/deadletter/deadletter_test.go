package deadletter

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"pgregory.net/rapid"
)

func TestDeadLettersAlwaysFit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.StringN(0, 1500, -1), rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 2000), func(b []byte) string { return string(b) }))
		reason, subject := "code: "+text.Draw(t, "cause"), text.Draw(t, "subject")
		record, limit := make([]byte, rapid.IntRange(0, 3000).Draw(t, "record")), rapid.IntRange(128, 4000).Draw(t, "limit")

		header, payload := Message(reason, subject, record, limit)
		if size := (&nats.Msg{Header: header, Data: payload}).Size(); size > limit {
			t.Fatalf("it has %d bytes", size)
		}
		got := header.Get("Ring-Error")
		if !strings.HasPrefix(got, "code: ") || len(payload) < len(record) && !strings.Contains(got, "cut to fit") {
			t.Fatalf("%d of %d bytes are kept, with the reason %q", len(payload), len(record), got)
		}
		if values := got + header.Get("Ring-Subject"); !utf8.ValidString(values) || strings.ContainsFunc(values, unicode.IsControl) {
			t.Fatalf("the headers are %q", header)
		}
	})
}
