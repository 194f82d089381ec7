package main

import (
	"bytes"
	_ "embed"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/vmihailenco/msgpack/v5"
	"golang.org/x/text/encoding/unicode"

	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed payload_kernel_test.go
var repeatSource []byte

// withRepeat is set for the workers that have the kernel compiled in, so that other tests see only the stock ones.
const withRepeat = "TEST_WITH_REPEAT"

func init() {
	if os.Getenv(withRepeat) == "" {
		return
	}
	if err := ringkernel.Register("repeat", "repeat.go", repeatSource, ringkernel.Stateless((*Repeat).OnSample)); err != nil {
		panic(err)
	}
}

const devicesPipeline = `
name: devices
topics:
  plain:  {subject: "plain.{key}"}
  packed: {subject: "packed.{key}", codec: msgpack}
  nested: {subject: nested, key: device.id, fields: {value: data.temp}}
  bare:   {subject: "bare.{key}"}
  seen:   {subject: "seen.{key}"}
  means:  {subject: "means.{key}"}
kernels:
  plain:  {use: repeat, subscribes: [plain], publishes: [seen]}
  packed: {use: repeat, subscribes: [packed], publishes: [seen]}
  nested: {use: repeat, subscribes: [nested], publishes: [seen]}
  bare:   {use: ewma, subscribes: [bare], publishes: [means], params: {alpha: 1}}
`

const cleanSample = `{"value":21.5,"count":10,"place":"Köln","time":"2023-11-14T22:13:20Z"}`

// devices is a worker on devicesPipeline, saved on Windows, and a client that receives all that it publishes, in order.
type devices struct {
	*process
	conn  *nats.Conn
	heard chan *nats.Msg
}

func startDevices(t *testing.T) devices {
	t.Parallel()
	cmd := workerCommand(writeFile(t, "devices.yaml", "\ufeff"+strings.ReplaceAll(devicesPipeline, "\n", "\r\n")), "--backend", "go")
	cmd.Env = append(cmd.Env, withRepeat+"=1")
	d := devices{process: start(t, cmd), heard: make(chan *nats.Msg, 16)}
	d.conn = d.client()
	for _, subject := range []string{"seen.*", "means.*", "ring.devices.dead"} {
		_, err := d.conn.ChanSubscribe(subject, d.heard)
		must(t, err)
	}
	return d
}

func (d devices) send(subject, payload string) { must(d.t, d.conn.Publish(subject, []byte(payload))) }

func (d devices) receive(after, subject string) *nats.Msg {
	d.t.Helper()
	select {
	case m := <-d.heard:
		if m.Subject != subject {
			d.t.Fatalf("%.200q gave %.200s %v on %s, want a message on %s", after, m.Data, m.Header, m.Subject, subject)
		}
		return m
	case <-time.After(timeout):
		d.t.Fatalf("%.200q gave nothing on %s", after, subject)
		return nil
	}
}

func (d devices) want(after, subject, payload string) *nats.Msg {
	d.t.Helper()
	m := d.receive(after, subject)
	if string(m.Data) != payload {
		d.t.Errorf("%q gave %s, want %s", after, m.Data, payload)
	}
	return m
}

func sampleWith(oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(cleanSample) }

func TestPayloadsAsTheyReallyCome(t *testing.T) {
	d := startDevices(t)
	const when = `"2023-11-14T22:13:20Z"`
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(cleanSample)
	must(t, err)
	for _, payload := range []string{
		cleanSample, "\ufeff" + cleanSample, utf16,
		sampleWith(",", ",\r\n  ", "{", "{\r\n  ", "}", "\r\n}\r\n"),
		`{ "TIME" : 1700000000 , "Place":"K\u00f6ln",	"cOUNT":10,"v\u0061lue":21.5 }`,
		sampleWith("{", `{"Value":1,`), sampleWith("}", `,"VALUE":"x"}`),
		sampleWith("{", `{"x":[{"value":null},1e999,"\ud83d\ude00\n",{}],"x":false,"温度":-0,`),
		sampleWith("21.5", `"21.5"`, ":10", `:"10"`), sampleWith(":10", ":1E1"), sampleWith(":10", ":10.0"),
		sampleWith(when, `"2023-11-14 22:13:20Z"`), sampleWith(when, `"2023-11-15T00:13:20+02:00"`),
		sampleWith(when, "1700000000000"), sampleWith(when, "1700000000000000"), sampleWith(when, "1700000000000000000"),
	} {
		d.send("plain.a", payload)
		d.want(payload, "seen.a", cleanSample)
	}
	for _, batch := range []string{"\r\n" + cleanSample + "\r\n\r\n" + cleanSample + "\r\n", "\ufeff[" + cleanSample + ",\r\n" + cleanSample + "]"} {
		d.send("plain.a", batch)
		d.want(batch, "seen.a", cleanSample)
		d.want(batch, "seen.a", cleanSample)
	}
	for _, count := range []any{int8(10), uint8(10), int16(10), uint16(10), int32(10), uint32(10), int64(10), uint64(10), float32(10), 10.0} {
		packed, err := msgpack.Marshal(map[string]any{"value": float32(21.5), "count": count, "place": "Köln", "time": time.Unix(1700000000, 0)})
		must(t, err)
		d.send("packed.a", string(packed))
		d.want(string(packed), "seen.a", cleanSample)
	}

	const beyondFloats = "9007199254740993"
	nested := sampleWith(`"value":21.5`, `"device":{"id":`+beyondFloats+`},"data":{"temp":21.5}`, ":10", ":"+beyondFloats)
	d.send("nested", nested)
	d.want(nested, "seen."+beyondFloats, sampleWith(":10", ":"+beyondFloats))
	d.send("bare.a", "21.5\r\n")
	d.want("a bare number", "means.a", `{"value":21.5,"mean":21.5}`)
}

func TestAmbiguousPayloadsAreDeadLetters(t *testing.T) {
	d := startDevices(t)
	for payload, cause := range map[string]string{
		sampleWith("21.5", "null"):                            `missing_field: field "value" is null`,
		sampleWith(`"count":10,`, ""):                         `missing_field: field "count"`,
		sampleWith("21.5", "21,5"):                            `field "value": a number has a decimal comma`,
		sampleWith("21.5", `"21,5"`):                          `field "value" is "21,5": a number has a decimal comma`,
		sampleWith("}", `,"count":11}`):                       `repeated_field: field "count"`,
		sampleWith(":10", ":10.5"):                            `wrong_type: field "count"`,
		sampleWith("2023-11-14T", "01/02/2024 "):              `wrong_type: field "time"`,
		sampleWith("20Z", "20"):                               `wrong_type: field "time": "2023-11-14T22:13:20" has no zone`,
		sampleWith("Köln", strings.Repeat("ö", 32)):           `wrong_length: field "place"`,
		sampleWith("{", `{"x":`+strings.Repeat("[", 500_000)): "over_limit: values are nested more than 128 deep",
	} {
		d.send("plain.a", payload)
		if got := d.want(cause, "ring.devices.dead", payload).Header.Get("Ring-Error"); !strings.Contains(got, cause) {
			t.Errorf("%.100s gave the reason %s, want %s", payload, got, cause)
		}
		d.send("plain.a", cleanSample)
		d.want("the next record", "seen.a", cleanSample)
	}
}

func TestADeadLetterFitsMaxPayload(t *testing.T) {
	d := startDevices(t)
	payload := strings.Repeat("x", int(d.conn.MaxPayload()))
	d.send("plain.a", payload)
	letter := d.receive(payload, "ring.devices.dead")
	if reason := letter.Header.Get("Ring-Error"); !strings.Contains(reason, "cut to fit") || !bytes.HasPrefix([]byte(payload), letter.Data) {
		t.Errorf("got %d bytes with the reason %s", len(letter.Data), reason)
	}
}

func TestHeadersAndRequests(t *testing.T) {
	d := startDevices(t)
	const parent, state = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "a=1"
	_, err := d.conn.ChanSubscribe("answer", d.heard) // receive would fail on one
	must(t, err)
	for _, names := range [][2]string{{"traceparent", "tracestate"}, {"Traceparent", "Tracestate"}, {"TRACEPARENT", "TraceState"}} {
		header := nats.Header{names[0]: {parent}, names[1]: {state}, "Nats-Msg-Id": {"1"}, "Nats-Expected-Stream": {"S"}, "nats-rollup": {"all"}}
		for payload, subject := range map[string]string{cleanSample: "seen.a", "bad": "ring.devices.dead"} {
			must(t, d.conn.PublishMsg(&nats.Msg{Subject: "plain.a", Reply: "answer", Header: header, Data: []byte(payload)}))
			got := d.want(payload, subject, payload).Header
			for name := range got {
				if strings.HasPrefix(strings.ToLower(name), "nats-") {
					t.Errorf("%s reached %s", name, subject)
				}
			}
			if subject == "seen.a" && (got.Get("traceparent") != parent || got.Get("tracestate") != state) {
				t.Errorf("%s gave the headers %v", names, got)
			}
		}
	}
	d.send("plain.a", cleanSample)
	d.want("the last request", "seen.a", cleanSample)
}
