package codec

// maxBatchHeader is the room before a batch's first record, enough for the longest array header.
const maxBatchHeader = 5

// Batch joins encoded records into one payload: an array, or for Raw the records end to end.
type Batch struct {
	format *formatRow
	count  int
	buf    []byte               // maxBatchHeader spare bytes, then the records with separators between them
	spare  [maxBatchHeader]byte // where a header is made; a local array would escape to the heap
}

// NewBatch returns an empty batch.
func NewBatch(format Format) *Batch {
	return &Batch{format: &formats[format], buf: make([]byte, maxBatchHeader)}
}

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() { b.count, b.buf = 0, b.buf[:maxBatchHeader] }

// Len returns the number of records.
func (b *Batch) Len() int { return b.count }

// SizeWith returns how long the payload would be with one more record.
func (b *Batch) SizeWith(encoded []byte) int {
	size := len(b.header(b.count+1)) + len(b.buf) - maxBatchHeader + len(encoded)
	if b.format.separator != 0 && b.count > 0 {
		size++
	}
	if b.format.closer != 0 {
		size++
	}
	return size
}

// Fits reports whether the payload would be at most limit bytes with one more record.
// Only near the limit does it ask the format for the exact size.
func (b *Batch) Fits(encoded []byte, limit int) bool {
	const separatorAndCloser = 2
	return len(b.buf)+len(encoded)+separatorAndCloser <= limit || b.SizeWith(encoded) <= limit
}

// Add copies in one record, as [Encoder.Append] wrote it.
func (b *Batch) Add(encoded []byte) {
	if b.format.separator != 0 && b.count > 0 {
		b.buf = append(b.buf, b.format.separator)
	}
	b.count++
	b.buf = append(b.buf, encoded...)
}

// Joined returns the records with their separators, but not the array around them. It is valid until the batch next changes.
func (b *Batch) Joined() []byte { return b.buf[maxBatchHeader:] }

// SetJoined makes the batch hold so many records, as Joined gave them.
func (b *Batch) SetJoined(joined []byte, count int) {
	b.count, b.buf = count, append(b.buf[:maxBatchHeader], joined...)
}

// Bytes returns the payload, which is valid until the batch next changes.
func (b *Batch) Bytes() []byte {
	payload := b.buf
	if b.format.closer != 0 {
		payload = append(payload, b.format.closer)
		b.buf = payload[:len(b.buf)] // keeps the memory, but not the closer, since more records may come
	}
	header := b.header(b.count)
	payload = payload[maxBatchHeader-len(header):]
	copy(payload, header)
	return payload
}

func (b *Batch) header(records int) []byte {
	return b.format.codec.appendBatchHeader(b.spare[:0], records)
}
