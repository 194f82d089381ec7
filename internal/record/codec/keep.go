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

// append adds kept field i to dst in the format to, which is one of [Carriers]. Only MsgPack needs enc.
// Only JSON may be other than verbatim, and then has null for a number that is not finite.
func (k *Kept) append(enc *Encoder, dst []byte, i int, to Format, verbatim bool) ([]byte, *Error) {
	switch {
	case k.from.format != to:
		return k.from.reader.convertKept(enc, dst, k.values[i], i, to)
	case verbatim:
		return append(dst, k.values[i]...), nil
	}
	return appendStrictJSON(dst, k.values[i]), nil
}

func (*jsonCodec) convertKept(enc *Encoder, dst, value []byte, _ int, _ Format) ([]byte, *Error) {
	dst, _ = enc.jsonToMsgPack(dst, value, 0)
	return dst, nil
}

func (*msgpackCodec) convertKept(_ *Encoder, dst, value []byte, _ int, _ Format) ([]byte, *Error) {
	dst, _ = msgpackToJSON(dst, value, 0)
	return dst, nil
}

// msgpackToJSON converts the value at b[i] and returns its end.
func msgpackToJSON(dst, b []byte, i int) (_ []byte, end int) {
	tok := readToken(b, i)
	start, end := len(dst), tok.end
	switch tok.class {
	case classArray:
		for range tok.arg {
			dst, end = msgpackToJSON(append(dst, ','), b, end)
		}
		return enclose(dst, start, '[', ']'), end
	case classMap:
		for range tok.arg {
			dst, end = msgpackKeyToJSON(append(dst, ','), b, end)
			dst, end = msgpackToJSON(append(dst, ':'), b, end)
		}
		return enclose(dst, start, '{', '}'), end
	default:
		return msgpackScalarToJSON(dst, b, tok), end
	}
}

func msgpackScalarToJSON(dst, b []byte, tok token) []byte {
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
		return AppendJSONText(dst, tok.body(b))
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

// msgpackKeyToJSON converts a map's key, which in JSON must be a string.
func msgpackKeyToJSON(dst, b []byte, i int) (_ []byte, end int) {
	switch tok := readToken(b, i); {
	case tok.class >= classString:
		return msgpackScalarToJSON(dst, b, tok), tok.end
	case tok.class == classArray || tok.class == classMap:
		end, _ = endOfMsgPack(b, i)
		return appendBase64(dst, b[i:end]), end
	default:
		return append(msgpackScalarToJSON(append(dst, '"'), b, tok), '"'), tok.end
	}
}

func appendBase64(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}

// jsonToMsgPack converts the value at b[i] and returns its end.
func (enc *Encoder) jsonToMsgPack(dst, b []byte, i int) (_ []byte, end int) {
	switch b[i] {
	case '{':
		return enc.jsonContainerToMsgPack(dst, b, i, '}')
	case '[':
		return enc.jsonContainerToMsgPack(dst, b, i, ']')
	case '"':
		text, end, _, _ := readString(b, i, &enc.scratch)
		return appendMsgPackText(dst, text), end
	case 't':
		return append(dst, msgpcode.True), i + len("true")
	case 'f':
		return append(dst, msgpcode.False), i + len("false")
	case 'n':
		return append(dst, msgpcode.Nil), i + len("null")
	}
	if f, end := scanNonFinite(b, i); end >= 0 {
		return appendMsgPackFloat64(dst, math.Float64bits(f)), end
	}
	_, end = scanDecimal(b, i)
	return jsonNumberToMsgPack(dst, b[i:end]), end
}

func (enc *Encoder) jsonContainerToMsgPack(dst, b []byte, i int, closer byte) (_ []byte, end int) {
	start, count := len(dst), 0
	i, more := enterContainer(b, i, closer)
	for ; more; count++ {
		if closer == '}' {
			name, colon, _ := readName(b, i, &enc.scratch)
			dst, i = appendMsgPackText(dst, name), skipSpace(b, colon)
		}
		dst, i = enc.jsonToMsgPack(dst, b, i)
		i, more, _ = nextElement(b, i, closer)
	}
	var room [maxBatchHeader]byte
	if closer == '}' {
		return slices.Insert(dst, start, appendMapHead(room[:0], count)...), i
	}
	return slices.Insert(dst, start, appendArrayHead(room[:0], count)...), i
}

// jsonNumberToMsgPack keeps an integer exact. A number that MessagePack cannot hold becomes its text.
func jsonNumberToMsgPack(dst, text []byte) []byte {
	if bytes.ContainsAny(text, ".eE") {
		if f, ok := slowFloat(text, 8); ok {
			return appendMsgPackFloat64(dst, math.Float64bits(f))
		}
	} else if v, fits, _ := scaled(text, 0); fits && (text[0] != '-' || v <= 1<<63) {
		return appendMsgPackInteger(dst, v, text[0] == '-')
	}
	return appendMsgPackText(dst, text)
}
