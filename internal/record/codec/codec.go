// Package codec converts between payloads on the wire and fixed-size records in ring slots.
//
// An [Input] or an [Output] is compiled once, when a pipeline is checked, and
// may be shared. Each goroutine takes its own [Decoder] or [Encoder] from it,
// and those allocate nothing for a record that succeeds.
//
// Each [Format] is one implementation of the interface codec, and one row of the table in format.go.
// A Decoder or an Encoder calls through an interface once for each record; below that, calls are direct.
//
// The parsers are written by hand because no library fills a layout that is
// known only at run time without allocating. Each is fuzzed against the
// library that it stands in for.
package codec

import "encoding/binary"

// Limits on what one message may hold.
const (
	maxDepth   = 128       // objects and arrays inside one another, in a record
	maxRecords = 1_000_000 // in a message
)

// codec is the implementation of one [Format]. Its errors are of type [*SpecError].
type codec interface {
	// newReader compiles spec. A format whose payloads name their fields can leave that to [Input.compileFields].
	newReader(in *Input, spec InputSpec) (reader, error)
	// newWriter compiles spec. A format whose payloads name their fields can leave that to [compileOutputFields].
	newWriter(spec OutputSpec) (writer, error)
	// appendBatchHeader writes what stands before the records of a batch: at most maxBatchHeader bytes.
	appendBatchHeader(dst []byte, records int) []byte
}

// reader decodes the payloads of one Input. It is immutable: all state is in the Decoder.
type reader interface {
	// start moves d's cursor to the first record of a new message.
	start(d *Decoder)
	// next decodes the record at d's cursor into d.slots, which are zero, and into d.kept.
	// It sets d.end, and moves the cursor on even if the record is refused.
	next(d *Decoder) *Error

	// convertKept appends the value that next stored in d.kept[i] in the format to: one of [Carriers], but not the reader's own.
	convertKept(enc *Encoder, dst, value []byte, i int, to Format) ([]byte, *Error)
}

// writer encodes the records of one Output. It is immutable: all state is in the Encoder.
type writer interface {
	// write appends one record and its kept fields, which may be nil.
	write(enc *Encoder, dst, record []byte, kept *Kept) ([]byte, *Error)
}

var (
	le = binary.LittleEndian
	be = binary.BigEndian
)
