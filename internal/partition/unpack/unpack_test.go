package unpack

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
)

// pack compresses copies of a text as a stream, so that no header gives the size away.
func pack(t testing.TB, encoding, text string, copies int) []byte {
	var packed bytes.Buffer
	var w io.WriteCloser
	var err error
	if encoding == "gzip" {
		w, err = gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	} else {
		w, err = zstd.NewWriter(&packed, zstd.WithEncoderLevel(zstd.SpeedFastest))
	}
	for ; copies > 0 && err == nil; copies-- {
		_, err = io.WriteString(w, text)
	}
	if err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return packed.Bytes()
}

func TestMessage(t *testing.T) {
	const text = `{"value":1}`
	gz, zs := pack(t, "gzip", text, 1), pack(t, "zstd", text, 1)
	corrupt := bytes.Clone(gz)
	corrupt[len(gz)-5]++
	for _, c := range []struct {
		name, value string
		data        []byte
		limit       int
		want        string // the payload, or the start of the reason
	}{
		{"Content-Encoding", "gzip", gz, 0, text},
		{"content-encoding", " GZIP ", gz, 0, text},
		{"CONTENT-ENCODING", "identity, x-gzip", gz, 0, text},
		{"Content-encoding", "zstd", zs, len(text), text},
		{"Content-Encoding", "gzip", append(bytes.Clone(gz), gz...), 0, text + text},
		{"Content-Encoding", "zstd", append(bytes.Clone(zs), zs...), 0, text + text},
		{"Content-Encoding", "identity", []byte(text), 0, text},
		{"Content-Encoding", "UTF-8", []byte(text), 0, text},
		{"Other", "", []byte(gzipMagic + "\x00 and then a raw record"), 0, gzipMagic + "\x00 and then a raw record"},
		{"Content-Encoding", "br", gz, 0, `bad_encoding: header Content-Encoding is "br"`},
		{"Content-Encoding", "gzip, zstd", zs, 0, `bad_encoding: header Content-Encoding is "gzip, zstd"`},
		{"Content-Encoding", "gzip", []byte(text), 0, "bad_encoding: header Content-Encoding says gzip"},
		{"Content-Encoding", "gzip", corrupt, 0, "bad_encoding: header Content-Encoding says gzip"},
		{"Content-Encoding", "gzip", gz[:len(gz)-1], 0, "bad_encoding: header Content-Encoding says gzip"},
		{"Content-Encoding", "zstd", zs[:len(zs)-1], 0, "bad_encoding: header Content-Encoding says zstd"},
		{"Content-Encoding", "zstd", gz, 0, "bad_encoding: header Content-Encoding says zstd"},
		{"Other", "", gz, 0, "bad_encoding: the payload is packed with gzip"},
		{"Other", "", pack(t, "zstd", text, 1000), 0, "bad_encoding: the payload is packed with zstd"},
		{"Content-Encoding", "gzip", gz, len(text) - 1, "too_large: unpacked from gzip, the payload is above the max_input_bytes of 10"},
		{"Content-Encoding", "zstd", zs, len(text) - 1, "too_large: unpacked from zstd, the payload is above the max_input_bytes of 10"},
	} {
		m := &nats.Msg{Subject: "in", Reply: "inbox", Header: nats.Header{c.name: {c.value}, "traceparent": {"kept"}}, Data: c.data}
		plain, refused := Message(m, c.limit)
		switch {
		case len(m.Header) != 2 || refused != nil && plain != m:
			t.Errorf("%s %q: the message has changed", c.name, c.value)
		case refused != nil && !strings.HasPrefix(refused.String(), c.want), refused == nil && string(plain.Data) != c.want:
			t.Errorf("%s %q gave %q, %v; want %q", c.name, c.value, plain.Data, refused, c.want)
		case plain != m && (len(plain.Header) != 1 || plain.Header.Get("traceparent") != "kept" || plain.Subject != "in" || plain.Reply != "inbox"):
			t.Errorf("%s %q gave %+v", c.name, c.value, plain)
		}
	}
}

func TestTheLimitIsExact(t *testing.T) {
	mebibyte := strings.Repeat(" ", 1<<20)
	for _, encoding := range []string{"gzip", "zstd"} {
		m := &nats.Msg{Header: nats.Header{"Content-Encoding": {encoding}}, Data: pack(t, encoding, mebibyte, MaxBytes>>20)}
		if plain, refused := Message(m, 0); refused != nil || len(plain.Data) != MaxBytes {
			t.Errorf("%s gave %d bytes, %v", encoding, len(plain.Data), refused)
		}
		m.Data = bytes.Repeat(m.Data, 16)
		if _, refused := Message(m, 0); refused == nil || refused.Code != "too_large" {
			t.Errorf("a gibibyte in %s gave %v", encoding, refused)
		}
	}
}

func TestAPlainMessageAllocatesNothing(t *testing.T) {
	m := &nats.Msg{Header: nats.Header{"Content-Encoding": {"identity"}, "Ring-Hlc": {"0"}}, Data: []byte(`{"value":1}`)}
	if allocations := testing.AllocsPerRun(10, func() { _, _ = Message(m, 0) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
