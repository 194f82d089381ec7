package ringbus_test

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus"
	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

const protobufBilling = `
name: billing
durable: true
topics:
  purchases: {subject: "buy.{key}", codec: protobuf, proto: {file: bill.proto, message: Basket}, records: purchases}
  fees:      {subject: "$KV.fees.{key}", stream: KV_fees, codec: protobuf, proto: {file: bill.proto, message: Fee}}
  totals:    {reply: true, codec: protobuf, proto: {file: bill.proto, message: Billed}}
kernels:
  bill: {use: ./bill.go:Bill, subscribes: purchases, publishes: totals, params: {times: 1}, tables: {fees: {topic: fees}}}
`

const billProto = `syntax = "proto3";
message Purchase { optional string shop = 1; }
message Basket { string shop = 1; repeated Purchase purchases = 2; }
message Fee { uint32 cents = 1; }
message Billed { sint64 total = 1; }
`

func TestProtobufFeedsLookupsAndAnswersAcrossAReload(t *testing.T) {
	t.Parallel()
	ctx, url := t.Context(), serve(t, &bus.ServerOptions{Data: t.TempDir(), NoSync: true})
	conn := connect(t, url)
	js, err := jetstream.New(conn)
	must(t, err)
	fees, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "fees"})
	must(t, err)
	_, err = fees.PutString(ctx, "deli", "\x08\x05")
	must(t, err)
	files := fstest.MapFS{"p.yaml": {Data: []byte(protobufBilling)}, "bill.go": {Data: billSource}, "bill.proto": {Data: []byte(billProto)}}
	p, err := ringbus.Loader{FS: files}.Load("p.yaml")
	must(t, err)
	w, err := p.Start(ctx, ringbus.Options{URL: url, Backend: ringbus.Go})
	must(t, err)
	defer w.Close()
	letters, err := conn.SubscribeSync("ring.billing.dead")
	must(t, err)

	const atTheDeli = "\x0a\x04deli" + "\x12\x00" // the purchase has no shop of its own
	wantAnswer(t, conn, "buy.ann", atTheDeli, "\x08\x0a")

	files["bill.proto"].Data = []byte(strings.Replace(billProto, "sint64 total = 1", "int64 total = 2", 1))
	must(t, w.Reload(ctx))
	wantAnswer(t, conn, "buy.ann", atTheDeli, "\x10\x0a")

	const notText = "\x12\x03\x0a\x01\xff"
	must(t, conn.Publish("buy.ann", []byte(atTheDeli+notText)))
	letter, err := letters.NextMsg(eventually.Timeout)
	must(t, err)
	if want := "\x0a\x04deli" + notText; string(letter.Data) != want {
		t.Errorf("the dead letter is %q, want the envelope with one record, %q", letter.Data, want)
	}
}
