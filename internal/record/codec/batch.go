package codec

// batchHead is the room before a batch's first record, enough for the longest array header.
const batchHead = 5

// Batch joins encoded records into one payload: an array, or for Raw the records end to end.
type Batch struct {
	format Format
	count  int
	buf    []byte // batchHead spare bytes, then the records; in JSON a comma follows each
}

// NewBatch returns an empty batch.
func NewBatch(format Format) *Batch {
	return &Batch{format: format, buf: make([]byte, batchHead)}
}

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() { b.count, b.buf = 0, b.buf[:batchHead] }

// Len returns the number of records.
func (b *Batch) Len() int { return b.count }

// SizeWith returns how long the payload would be with one more record.
func (b *Batch) SizeWith(encoded []byte) int {
	size := len(b.buf) - batchHead + len(encoded)
	switch b.format {
	case JSON:
		return size + len("[]")
	case MsgPack:
		var head [batchHead]byte
		return size + len(appendArrayHead(head[:0], b.count+1))
	default:
		return size
	}
}

// Add copies in one record, as [Encoder.Append] wrote it.
func (b *Batch) Add(encoded []byte) {
	if b.format == JSON && b.count > 0 {
		b.buf[len(b.buf)-1] = ',' // Bytes may have closed the array
	}
	b.count++
	b.buf = append(b.buf, encoded...)
	if b.format == JSON {
		b.buf = append(b.buf, ',')
	}
}

// Bytes returns the payload, which is valid until the batch next changes.
func (b *Batch) Bytes() []byte {
	switch b.format {
	case JSON:
		if b.count == 0 {
			return []byte("[]")
		}
		b.buf[batchHead-1], b.buf[len(b.buf)-1] = '[', ']'
		return b.buf[batchHead-1:]
	case MsgPack:
		var room [batchHead]byte
		head := appendArrayHead(room[:0], b.count)
		payload := b.buf[batchHead-len(head):]
		copy(payload, head)
		return payload
	default:
		return b.buf[batchHead:]
	}
}
