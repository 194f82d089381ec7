package admin

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestAResendLogInMemoryIsRefused(t *testing.T) {
	f := newFixture(t)
	f.deadLetter("in.a", "malformed", "1")
	_, err := f.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "RINGRESENT_p", Subjects: []string{"ring.p.resent.>"}, Storage: jetstream.MemoryStorage})
	must(t, err)
	if _, err := Resend(t.Context(), f.conn, f.plan, Selection{}, ResendOptions{}); err == nil || !strings.Contains(err.Error(), "RINGRESENT_p is kept in memory") {
		t.Errorf("the error is %v", err)
	}
}
