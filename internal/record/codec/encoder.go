package codec

// Encoder writes records as payloads. It serves one goroutine.
type Encoder struct {
	writer  writer
	scratch []byte        // a kept string without its escapes
	proto   *protoEncoder // see protoState
}

// NewEncoder returns an encoder of o's records.
func (o *Output) NewEncoder() *Encoder { return &Encoder{writer: o.writer} }

// Append adds the encoding of record to dst, with the fields of kept, which may be nil.
// If a kernel left an array's count out of range, it fails and returns dst as it was.
func (e *Encoder) Append(dst, record []byte, kept *Kept) ([]byte, *Error) {
	out, err := e.writer.write(e, dst, record, kept)
	if err != nil {
		return dst, err
	}
	return out, nil
}
