package ringbustest_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ringbus/ringbus/ringbustest"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

func TestGoValuesGoOverProtobufTopics(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "r.proto"), []byte(`syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Reading { double value = 1; double mean = 2; string device_id = 3; google.protobuf.Timestamp at = 4; }
`), 0o600); err != nil {
		t.Fatal(err)
	}
	p := ringbustest.Options{Text: `
name: p
topics:
  in:  {subject: in, codec: protobuf, proto: {file: r.proto, message: Reading}, key: device_id}
  out: {subject: "out.{key}", reply: true, codec: protobuf, proto: {file: r.proto, message: Reading}, keep: [device_id, at]}
kernels:
  mean: {use: ewma, subscribes: in, publishes: out, params: {alpha: 0.5}}
`}.Start(t, filepath.Join(dir, "pipeline.yaml"))
	type reading struct {
		Value  float64   `json:"value"`
		Mean   float64   `json:"mean"`
		Device ring.Text `json:"device_id"`
		At     ring.Time `json:"at"`
	}
	want := reading{4, 4, ring.TextOf("d"), ring.Time(time.Date(2024, 5, 1, 10, 0, 0, 5, time.UTC).UnixNano())}
	p.Publish("in", want)
	if got := ringbustest.Next[reading](p, "out.d"); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	p.Compress("gzip")
	p.Request("in", []byte("\x1a\x01d")) // its value is zero
	p.Expect("out.d", `{"value": 0, "mean": 2}`)
	p.Expect(ringbustest.Reply, `{"mean": 2}`)
	p.Publish("in", []byte("\x1a\x05d"))
	p.ExpectDead("malformed")
	p.ExpectNothing()
}
