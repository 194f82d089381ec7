package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

func TestAnOrderIsLoggedWithItsSender(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	s := serveSecured(t, `accounts {
		plant:  {users: [{user: ann, password: xyzzy}], exports: [{service: "ring.means.ctl.*", response_type: stream}]}
		office: {users: [{user: bob, password: xyzzy}], imports: [{service: {account: plant, subject: "ring.means.ctl.*"}, share: true}]}
	}`)
	as := func(user string) string { return "nats://" + user + ":xyzzy@" + s.Addr().String() }
	worker := start(t, meansCommand(t, "--server", as("ann")))
	claim := ` sender_claims="?[^@]+@` + regexp.QuoteMeta(mustGet(os.Hostname()))

	runCtl(t, as("ann"), "pause --pipeline means", 0, `is paused`)
	worker.awaitOutput(`order=pause stage=main reply=_INBOX\.\S+` + claim)
	runCtl(t, as("bob"), "stop --pipeline means", 0, `is stopped`)
	worker.awaitOutput(`order=stop stage=main reply=_R_\.\S+ nats_account=office nats_user=bob nats_host=127.0.0.1` + claim)

	// What a client writes in the server's header is not logged as the server's word, and its other text is cut and cleaned.
	order := func(user, verb string) {
		header := nats.Header{"Nats-Request-Info": {`{"acc":"invented"}`}, "Ring-Sender": {"\x1b[2J\u202e" + strings.Repeat("x", 5000)}}
		_, err := s.client(nats.UserInfo(user, "xyzzy")).RequestMsg(&nats.Msg{Subject: "ring.means.ctl." + verb, Header: header, Data: []byte(`{"stage":"a\nb"}`)}, timeout)
		must(t, err)
	}
	order("ann", "drain")
	worker.awaitOutput(`order=drain stage="a�b" reply=\S+ sender_claims="�\[2J�x{123}"\n`)
	order("bob", "resume")
	worker.awaitOutput(`order=resume .* nats_account=office `)

	if strings.Contains(worker.printed.String(), "order=status") {
		t.Error("a request for the status was logged as an order")
	}
	worker.wantNoSecret()
}
