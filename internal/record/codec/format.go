package codec

import (
	"slices"

	"github.com/ringbus/ringbus/internal/text/suggest"
)

// Format is a topic's codec, as the number of its row in the table of formats. The zero value is JSON.
type Format uint8

// The formats that code refers to. Durable logs hold the numbers of the first two.
const (
	JSON Format = iota
	MsgPack
	Raw
	Protobuf
)

// formatRow is all that is known of one format.
type formatRow struct {
	name  string // in a pipeline file
	codec codec

	separator, closer byte   // between the records of a batch, and after the last; 0 for none
	terminator        string // see [Format.Terminator]
	fixedSize         bool   // see [Format.FixedSize]
}

// formats is the only list of formats. A new one goes at the end.
var formats = []formatRow{
	JSON:     {name: "json", codec: new(jsonCodec), separator: ',', closer: ']', terminator: "\n"},
	MsgPack:  {name: "msgpack", codec: new(msgpackCodec)},
	Raw:      {name: "raw", codec: new(rawCodec), fixedSize: true},
	Protobuf: {name: "protobuf", codec: new(protoCodec)},
}

// ParseFormat returns the format that a pipeline file names. An empty name means JSON.
func ParseFormat(name string) (Format, error) {
	var names []string
	for _, row := range formats {
		names = append(names, row.name)
	}
	i := slices.Index(names, name)
	if i < 0 && name != "" {
		return 0, badSpec("codec", "", "unknown codec %q; %s", name, suggest.Instead(name, names))
	}
	return Format(max(i, 0)), nil
}

// String returns the format's name in a pipeline file.
func (f Format) String() string { return formats[f].name }

// Terminator returns what must follow each record when records that were cut from payloads are joined into one.
func (f Format) Terminator() string { return formats[f].terminator }

// FixedSize reports whether a record on the wire is as long as its type, so that decoding it is little more than a copy.
func (f Format) FixedSize() bool { return formats[f].fixedSize }

// Carriers returns the formats in which kept fields can travel between stages, each at the index of its own number.
func Carriers() []Format { return []Format{JSON, MsgPack} }

// Carrier returns the format in which the kept fields of an input in f travel between stages.
// That is f itself if it is one of [Carriers], so that values stay verbatim, and else MsgPack, which holds every value exactly.
func (f Format) Carrier() Format { return min(f, MsgPack) }
