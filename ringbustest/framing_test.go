package ringbustest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/ringbustest"
)

const framed = `
name: framed
topics:
  in:  {subject: in, %s}
  out: {subject: "out.{key}"}
kernels:
  echo: {use: ewma, subscribes: [in], publishes: [out], params: {alpha: 1}}`

func TestAPathWithNoQuotesIsNoNumber(t *testing.T) {
	p := startText(t, framed, "key: 0, fields: {value: 2.10}")
	p.Publish("in", `[17, "te", [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]]`)
	expectValues(t, p, "out.17", 10)
}

func TestCompressedEnvelopesInMessagePack(t *testing.T) {
	p := startText(t, framed, "codec: msgpack, records: data, key: topic")
	large := strings.Repeat("x", 2<<20) // only compression lets it through the server
	for _, encoding := range []string{"gzip", "zstd"} {
		p.Compress(encoding)
		p.Publish("in", map[string]any{"topic": "t", "data": []float64{1, 2}, "padding": large})
		expectValues(t, p, "out.t", 1, 2)
	}
}

func TestCasesMayCompress(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"p.yaml": strings.Replace(fmt.Sprintf(framed, "key: id"), "params:", "max_input_bytes: 100, params:", 1),
		"cases.yaml": `
pipeline: p.yaml
cases:
  packed:
    - compress: gzip
    - publish: {in: {id: a, value: 1}}
    - expect: {out.a: {value: 1}}
    - publish: {in: {id: a, value: 1, padding: ` + strings.Repeat("x", 200) + `}}
    - dead: unpacked from gzip`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	ringbustest.RunCases(t, filepath.Join(dir, "cases.yaml"))
}
