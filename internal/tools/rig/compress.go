package rig

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/header"
)

// Compress sets the Content-Encoding of all that is sent to inputs from now on: gzip, zstd or none.
func (r *Rig) Compress(encoding string) error {
	err := checkEncoding(encoding)
	if err == nil {
		r.encoding = encoding
	}
	return err
}

func checkEncoding(encoding string) error {
	if encoding != "gzip" && encoding != "zstd" && encoding != "none" {
		return fmt.Errorf("there is no compression %q; write gzip, zstd or none", encoding)
	}
	return nil
}

// compress changes m as [Rig.Compress] has asked.
func (r *Rig) compress(m *nats.Msg) (err error) {
	switch r.encoding {
	case "gzip":
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, err = w.Write(m.Data)
		err = errors.Join(err, w.Close())
		m.Data = packed.Bytes()
	case "zstd":
		m.Data = zstd.EncodeTo(nil, m.Data)
	default:
		return nil
	}
	m.Header = nats.Header{header.ContentEncoding: {r.encoding}}
	return err
}
