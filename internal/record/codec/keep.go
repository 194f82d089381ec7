package codec

import (
	"bytes"
	"encoding/base64"
	"math"
	"slices"
	"strconv"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// A kept value is copied as it is where the input and the output have the same codec, and
// converted otherwise. The decoder has checked its syntax and depth, so nothing here does.

func (k *Kept) appendJSON(dst []byte, i int) ([]byte, *Error) {
	if k.from.format == JSON { // the common case needs no call through an interface
		return append(dst, k.values[i]...), nil
	}
	return k.from.reader.keptToJSON(dst, k.values[i], i)
}

func (enc *Encoder) appendPackedKept(dst []byte, k *Kept, i int) ([]byte, *Error) {
	if k.from.format == MsgPack {
		return append(dst, k.values[i]...), nil
	}
	return k.from.reader.keptToMsgPack(enc, dst, k.values[i], i)
}

func (*jsonCodec) keptToJSON(dst, value []byte, _ int) ([]byte, *Error) {
	return append(dst, value...), nil
}

func (*jsonCodec) keptToMsgPack(enc *Encoder, dst, value []byte, _ int) ([]byte, *Error) {
	dst, _ = enc.jsonToPacked(dst, value, 0)
	return dst, nil
}

func (*msgpackCodec) keptToJSON(dst, value []byte, _ int) ([]byte, *Error) {
	dst, _ = packedToJSON(dst, value, 0)
	return dst, nil
}

func (*msgpackCodec) keptToMsgPack(_ *Encoder, dst, value []byte, _ int) ([]byte, *Error) {
	return append(dst, value...), nil
}

// packedToJSON converts the value at b[i] and returns its end.
func packedToJSON(dst, b []byte, i int) (_ []byte, end int) {
	tok := readToken(b, i)
	start, end := len(dst), tok.end
	switch tok.class {
	case classArray:
		for range tok.arg {
			dst, end = packedToJSON(append(dst, ','), b, end)
		}
		return enclose(dst, start, '[', ']'), end
	case classMap:
		for range tok.arg {
			dst, end = packedKeyToJSON(append(dst, ','), b, end)
			dst, end = packedToJSON(append(dst, ':'), b, end)
		}
		return enclose(dst, start, '{', '}'), end
	default:
		return packedScalarToJSON(dst, b, tok), end
	}
}

func packedScalarToJSON(dst, b []byte, tok token) []byte {
	switch tok.class {
	case classBool:
		return strconv.AppendBool(dst, tok.arg != 0)
	case classUint, classInt:
		v, negative := tok.integer()
		return appendInteger(dst, v, negative)
	case classFloat32:
		return appendJSONFloat(dst, tok.float(), 32)
	case classFloat64:
		return appendJSONFloat(dst, tok.float(), 64)
	case classString:
		return appendJSONText(dst, tok.body(b))
	case classBinary:
		return appendBase64(dst, tok.body(b))
	case classExt:
		if when, ok := timestamp(tok.body(b)); ok {
			return appendJSONTime(dst, when.UTC())
		}
		return appendBase64(dst, tok.body(b)[1:])
	default:
		return append(dst, "null"...)
	}
}

// packedKeyToJSON converts a map's key, which in JSON must be a string.
func packedKeyToJSON(dst, b []byte, i int) (_ []byte, end int) {
	switch tok := readToken(b, i); {
	case tok.class >= classString:
		return packedScalarToJSON(dst, b, tok), tok.end
	case tok.class == classArray || tok.class == classMap:
		end, _ = endOfPacked(b, i)
		return appendBase64(dst, b[i:end]), end
	default:
		return append(packedScalarToJSON(append(dst, '"'), b, tok), '"'), tok.end
	}
}

func appendBase64(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}

// jsonToPacked converts the value at b[i] and returns its end.
func (enc *Encoder) jsonToPacked(dst, b []byte, i int) (_ []byte, end int) {
	switch b[i] {
	case '{':
		return enc.jsonContainerToPacked(dst, b, i, '}')
	case '[':
		return enc.jsonContainerToPacked(dst, b, i, ']')
	case '"':
		text, end, _, _ := readString(b, i, &enc.scratch)
		return appendPackedText(dst, text), end
	case 't':
		return append(dst, msgpcode.True), i + len("true")
	case 'f':
		return append(dst, msgpcode.False), i + len("false")
	case 'n':
		return append(dst, msgpcode.Nil), i + len("null")
	}
	_, end = scanDecimal(b, i)
	return jsonNumberToPacked(dst, b[i:end]), end
}

func (enc *Encoder) jsonContainerToPacked(dst, b []byte, i int, closer byte) (_ []byte, end int) {
	start, count := len(dst), 0
	i, more := enter(b, i, closer)
	for ; more; count++ {
		if closer == '}' {
			name, colon, _ := readName(b, i, &enc.scratch)
			dst, i = appendPackedText(dst, name), skipSpace(b, colon)
		}
		dst, i = enc.jsonToPacked(dst, b, i)
		i, more, _ = proceed(b, i, closer)
	}
	var room [maxBatchHeader]byte
	if closer == '}' {
		return slices.Insert(dst, start, appendMapHead(room[:0], count)...), i
	}
	return slices.Insert(dst, start, appendArrayHead(room[:0], count)...), i
}

// jsonNumberToPacked keeps an integer exact. A number that MessagePack cannot hold becomes its text.
func jsonNumberToPacked(dst, text []byte) []byte {
	if bytes.ContainsAny(text, ".eE") {
		if f, ok := slowFloat(text, 8); ok {
			return appendPackedFloat64(dst, math.Float64bits(f))
		}
	} else if v, fits, _ := scaled(text, 0); fits && (text[0] != '-' || v <= 1<<63) {
		return appendPackedInteger(dst, v, text[0] == '-')
	}
	return appendPackedText(dst, text)
}
