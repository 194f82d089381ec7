package main

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// The key of an order comes from its payload. Its results cross to another stage, and those of total come from a tick.
const ordersPipeline = `
name: orders
topics:
  orders: {subject: orders, key: customer}
  values: {subject: "values.{key}"}
  means:  {}
  smooth: {subject: "smooth.{key}"}
  totals: {subject: "totals.{key}"}
  sums:   {subject: sums, key: customer}
kernels:
  first:  {use: ewma, stage: a, subscribes: [orders, values], publishes: [means], max_keys: 1}
  second: {use: ewma, stage: b, subscribes: [means], publishes: [smooth]}
  total:  {use: window, stage: a, subscribes: [sums], publishes: [totals], tick: 10ms}
`

func TestPayloadsAreShownOnlyOnRequest(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const private = "plugh"
	message := func(subject, payload string) *nats.Msg { return &nats.Msg{Subject: subject, Data: []byte(payload)} }
	cases := []struct {
		*nats.Msg
		redacted string // the reason, as JSON
	}{
		{message("orders", `{"customer":"a","value":"plugh"}`), `"wrong_type: field \"value\""`},
		{message("orders", `plugh`), `"malformed"`},
		{&nats.Msg{Subject: "values.a", Header: nats.Header{"Ring-Hlc": {private}}, Data: []byte("1")}, `"bad_stamp"`},
		{message("orders", `{"customer":"plugh *","value":1}`), `"bad_key: topic smooth"`},
		{message("orders", `{"customer":"plugh","value":1}`), `"too_many_keys: kernel first: the state table is full`},
		{message("sums", `{"customer":"plugh *","value":1}`), `"bad_key: topic totals"`},
		{message("values.a", strings.Repeat(`{"value":"plugh"}`+"\n", 1001)), `"too_many_failures: the first failed with wrong_type: field \"value\""`},
	}
	for _, mode := range []struct{ durable, show bool }{{false, false}, {true, false}, {false, true}} {
		t.Run(fmt.Sprintf("%+v", mode), func(t *testing.T) {
			cmd := workerCommand(writeFile(t, "orders.yaml", fmt.Sprint("durable: ", mode.durable, ordersPipeline)), "--backend", "go", "--data", t.TempDir())
			if mode.show {
				cmd.Args = append(cmd.Args, "--show-payloads")
			}
			worker := start(t, cmd)
			client := worker.client()
			letters := subscribe(t, client, "ring.orders.dead")
			for _, c := range cases {
				must(t, client.PublishMsg(c.Msg))
				if letter := next(t, letters); !strings.Contains(letter.Header.Get("Ring-Error")+string(letter.Data), private) {
					t.Errorf("the dead letter is not whole: %v %s", letter.Header, letter.Data)
				}
				wanted := `"reason":` + c.redacted
				if mode.show {
					wanted = private
				}
				var page string
				eventually.True(t, "the page has "+wanted, func() bool {
					_, page = worker.get("/status/snapshot")
					return strings.Contains(page, wanted) || strings.Contains(page, private)
				})
				worker.awaitOutput(`msg="dead letter".* subject=orders`)
				for place, text := range map[string]string{"page": page, "log": worker.printed.String()} {
					if strings.Contains(text, private) != mode.show {
						t.Fatalf("after %.50s, the %s has:\n%s", c.Data, place, text)
					}
				}
			}
		})
	}
}

func TestTheEmbeddedServerQuotesNoPayload(t *testing.T) {
	t.Parallel()
	worker := start(t, meansCommand(t))
	conn, err := net.Dial("tcp", worker.awaitOutput(`NATS +nats://(\S+)`))
	must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "CONNECT {}\r\nPUB values.a 2\r\n12 xyzzy\r\n") // a client that counts its bytes wrongly
	must(t, err)
	worker.awaitOutput(`parser ERROR.*\n`)
	worker.wantNoSecret()
}
