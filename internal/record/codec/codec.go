// Package codec converts between payloads on the wire and fixed-size records in ring slots.
//
// An [Input] or an [Output] is compiled once, when a pipeline is checked, and
// may be shared. Each goroutine takes its own [Decoder] or [Encoder] from it,
// and those allocate nothing for a record that succeeds.
//
// The parsers are written by hand because no library fills a layout that is
// known only at run time without allocating. Each is fuzzed against the
// library that it stands in for.
package codec

import (
	"encoding/binary"
	"fmt"
	"slices"
	"unsafe"
)

// Limits on what one message may hold.
const (
	MaxDepth   = 128       // objects and arrays inside one another, in a record
	MaxRecords = 1_000_000 // in a message
)

// Format is a topic's codec. The zero value is JSON.
type Format uint8

// The formats.
const (
	JSON Format = iota
	MsgPack
	Raw
)

var formatNames = []string{JSON: "json", MsgPack: "msgpack", Raw: "raw"}

// ParseFormat returns the format that a pipeline file names. An empty name means JSON.
func ParseFormat(name string) (Format, error) {
	if name == "" {
		return JSON, nil
	}
	i := slices.Index(formatNames, name)
	if i < 0 {
		return 0, &SpecError{Option: "codec", Cause: fmt.Sprintf("unknown codec %q; write json, msgpack or raw", name)}
	}
	return Format(i), nil
}

// String returns the format's name in a pipeline file.
func (f Format) String() string { return formatNames[f] }

var (
	le = binary.LittleEndian
	be = binary.BigEndian
)

// borrow views b as a string without copying it, for a callee that does not keep the string.
func borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
