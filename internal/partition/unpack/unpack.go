// Package unpack undoes the Content-Encoding of an input's message, in bounded memory.
//
// A message stays as it came in every queue, log and backlog, and is unpacked just before it is decoded.
// The result is a new message without the header. So wherever a message has the header, its payload is still packed.
package unpack

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
)

// MaxBytes is the most that a payload may hold when unpacked. It is the most that NATS can carry in one message.
const MaxBytes = 64 << 20

// The bytes that each compression starts with.
const (
	gzipMagic = "\x1f\x8b\x08"
	zstdMagic = "\x28\xb5\x2f\xfd"
)

var errTooLarge = errors.New("too large")

// Message returns m with a plain payload: m itself, if that has one. It never changes m.
// maxInputBytes is the input's own limit on a payload, or 0.
func Message(m *nats.Msg, maxInputBytes int) (*nats.Msg, *deadletter.Failure) {
	var encoding string
	if m.Header != nil {
		encoding = header.ReadEncoding(m.Header)
	}
	if encoding == "" {
		return m, refuseUndeclared(m.Data)
	}
	if encoding != "gzip" && encoding != "zstd" {
		return m, deadletter.BadInput(deadletter.BadEncoding, fmt.Sprintf("header %s is %.40q, but only gzip or zstd can be unpacked", header.ContentEncoding, encoding))
	}
	limit, limitName := MaxBytes, "limit"
	if maxInputBytes > 0 && maxInputBytes < limit {
		limit, limitName = maxInputBytes, "max_input_bytes"
	}
	switch data, err := unpack(encoding, m.Data, limit); {
	case errors.Is(err, errTooLarge):
		return m, deadletter.BadInput(deadletter.TooLarge, fmt.Sprintf("unpacked from %s, the payload is above the %s of %d bytes", encoding, limitName, limit)).Unredacted()
	case err != nil:
		return m, deadletter.BadInput(deadletter.BadEncoding, fmt.Sprintf("header %s says %s, but the payload cannot be unpacked: %v", header.ContentEncoding, encoding, err)).Unredacted()
	default:
		plain := &nats.Msg{Subject: m.Subject, Reply: m.Reply, Header: maps.Clone(m.Header), Data: data}
		maps.DeleteFunc(plain.Header, func(name string, _ []string) bool { return strings.EqualFold(name, header.ContentEncoding) })
		return plain, nil
	}
}

// refuseUndeclared refuses a payload that is packed, though no header says so.
func refuseUndeclared(data []byte) *deadletter.Failure {
	var encoding string
	switch {
	case len(data) < len(zstdMagic):
		return nil
	case string(data[:len(gzipMagic)]) == gzipMagic:
		encoding = "gzip"
	case string(data[:len(zstdMagic)]) == zstdMagic:
		encoding = "zstd"
	default:
		return nil
	}
	const proof = 1 << 10
	if _, err := unpack(encoding, data, proof); err != nil && !errors.Is(err, errTooLarge) { // a raw record may start with any bytes
		return nil
	}
	return deadletter.BadInput(deadletter.BadEncoding, fmt.Sprintf("the payload is packed with %s, but the message does not say so; send it with the header %s: %[1]s", encoding, header.ContentEncoding)).Unredacted()
}

func unpack(encoding string, packed []byte, limit int) (data []byte, err error) {
	if encoding == "gzip" {
		data, err = gunzip(packed, limit)
	} else {
		data, err = zstdDecoder().DecodeAll(packed, nil)
	}
	if len(data) > limit || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return nil, errTooLarge
	}
	return data, err
}

var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

// gunzip returns at most one byte more than limit.
func gunzip(packed []byte, limit int) ([]byte, error) {
	r := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	if err := r.Reset(bytes.NewReader(packed)); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, int64(limit)+1))
}

// zstdDecoder serves all goroutines, and starts none of its own.
var zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
	d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(MaxBytes)) // only a wrong option fails
	return d
})
