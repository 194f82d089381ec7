package codec

import "slices"

// decodedAhead holds the records that [Decoder.DecodeAhead] has decoded and Next has yet to return.
type decodedAhead struct {
	outcomes []outcome
	taken    int      // how many of them Next has returned
	stride   int      // the bytes of one outcome in records
	records  []byte   // for each outcome, every view's record and then the key
	kept     [][]byte // for each outcome, Decoder.kept
	slots    [][]byte
}

// outcome is the result of decoding one record: its error, and the cursor after it.
type outcome struct {
	after cursor
	err   *Error
}

// DecodeAhead does the work of the coming calls of Next, as far as their records fit in about so
// many bytes. Call it right after Reset. It changes no result, so another goroutine may prepare a
// decoder in this way and hand it over.
func (d *Decoder) DecodeAhead(bytes int) {
	const outcomeBytes = 128
	a, start, key := &d.ahead, d.cursor, d.slots[len(d.in.sizes)]
	a.stride, a.records, a.kept = len(key), a.records[:0], a.kept[:0]
	for _, size := range d.in.sizes {
		a.stride += size
	}
	for ; d.more && bytes > 0; bytes -= a.stride + outcomeBytes {
		a.records = slices.Grow(a.records, a.stride)
		a.slots = a.slots[:0]
		for _, size := range d.in.sizes {
			a.records = a.records[:len(a.records)+size]
			a.slots = append(a.slots, a.records[len(a.records)-size:])
		}
		err := d.decode(a.slots)
		a.outcomes, a.records, a.kept = append(a.outcomes, outcome{d.cursor, err}), append(a.records, key...), append(a.kept, d.kept...)
	}
	d.cursor = start
}

// nextDecodedAhead is Next for a record that was decoded ahead. It restores the cursor too, so that decoding can go on after the last.
func (d *Decoder) nextDecodedAhead(slots [][]byte) *Error {
	a := &d.ahead
	record, o := a.records[a.taken*a.stride:], &a.outcomes[a.taken]
	for i, size := range d.in.sizes {
		record = record[copy(slots[i][:size], record):]
	}
	copy(d.slots[len(d.in.sizes)], record)
	copy(d.kept, a.kept[a.taken*len(d.kept):])
	d.cursor = o.after
	a.taken++
	return o.err
}
