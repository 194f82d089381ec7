package schema

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/text/quantity"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Parse returns the t.Size bytes of the scalar that text spells, as a person types it in a tag or a pipeline file.
func Parse(t *Type, text string) ([]byte, error) {
	switch k := t.Kind; {
	case k == Text:
		return parseText(text)
	case k == Bool:
		return parseBool(text)
	case k.Signed(), k.Unsigned():
		return parseInteger(t, text)
	case k.Float():
		return parseFloat(t, text)
	case k == Duration:
		return parseDuration(text)
	case k == Time:
		return parseTime(text)
	}
	return nil, fmt.Errorf("%s cannot be written as a single value", t)
}

// ParseDefault is [Parse] for a field's default, which may also be nan.
func ParseDefault(t *Type, text string) ([]byte, error) {
	if !t.Kind.Float() || !strings.EqualFold(text, "nan") {
		return Parse(t, text)
	}
	value := make([]byte, t.Size)
	putFloat(value, t, math.NaN())
	return value, nil
}

func littleEndian(bits uint64, size int) []byte {
	return binary.LittleEndian.AppendUint64(nil, bits)[:size]
}

func parseText(text string) ([]byte, error) {
	if len(text) > ring.MaxText {
		return nil, fmt.Errorf("the text is %d bytes long; a ring.Text holds at most %d", len(text), ring.MaxText)
	}
	if !utf8.ValidString(text) {
		return nil, fmt.Errorf("%q is not UTF-8", text)
	}
	value := make([]byte, ring.MaxText+1)
	value[0] = byte(copy(value[1:], text))
	return value, nil
}

func parseBool(text string) ([]byte, error) {
	switch strings.ToLower(text) {
	case "true":
		return []byte{1}, nil
	case "false":
		return []byte{0}, nil
	}
	return nil, fmt.Errorf("%q is not a bool; write true or false", text)
}

// integerSyntax admits 1_000, 1e6 and 0xff. The exponent is short, so that its value is cheap to compute.
var integerSyntax = regexp.MustCompile(`^[+-]?(\d[\d_]*(\.\d*)?([eE][+-]?\d{1,3})?|0[xXoObB][[:xdigit:]_]+)$`)

func parseInteger(t *Type, text string) ([]byte, error) {
	// Unlike strconv with base 0, Rat reads 010 as ten.
	var value big.Rat
	ok := integerSyntax.MatchString(text)
	if ok {
		_, ok = value.SetString(text)
	}
	if !ok || !value.IsInt() {
		return nil, fmt.Errorf("%q is not a whole number", text)
	}
	least, most := int64(0), uint64(math.MaxUint64)>>(64-8*t.Size)
	if t.Kind.Signed() {
		most >>= 1
		least = -int64(most) - 1
	}
	switch n := value.Num(); {
	case n.IsUint64() && n.Uint64() <= most:
		return littleEndian(n.Uint64(), t.Size), nil
	case n.Sign() < 0 && n.IsInt64() && n.Int64() >= least:
		return littleEndian(uint64(n.Int64()), t.Size), nil
	}
	return nil, fmt.Errorf("%s does not fit %s, which holds %d to %d", text, t, least, most)
}

// yamlInfinity turns YAML's .inf into strconv's inf.
var yamlInfinity = strings.NewReplacer(".inf", "inf", ".Inf", "inf", ".INF", "inf")

func parseFloat(t *Type, text string) ([]byte, error) {
	f, err := strconv.ParseFloat(yamlInfinity.Replace(text), 8*t.Size)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return nil, fmt.Errorf("%s does not fit %s", text, t)
	case err != nil || math.IsNaN(f): // NaN would slip past every bound
		return nil, fmt.Errorf("%q is not a number", text)
	case t.Kind == Float32:
		return littleEndian(uint64(math.Float32bits(float32(f))), 4), nil
	}
	return littleEndian(math.Float64bits(f), 8), nil
}

func parseDuration(text string) ([]byte, error) {
	d, ok := quantity.ParseDuration(text)
	if !ok {
		return nil, fmt.Errorf("%q is not a duration; write one like 250ms, 30s or 1h30m, of at most 292 years", text)
	}
	return littleEndian(uint64(d), 8), nil
}

func parseTime(text string) ([]byte, error) {
	at, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		return nil, fmt.Errorf("%q is not an RFC 3339 time; write one like 2025-01-31T09:30:00Z", text)
	}
	if !time.Unix(0, at.UnixNano()).Equal(at) {
		return nil, fmt.Errorf("%s does not fit ring.Time, which holds the years 1678 to 2261", text)
	}
	return littleEndian(uint64(at.UnixNano()), 8), nil
}

// Format spells the scalar at the start of value so that Parse reads it back.
func Format(t *Type, value []byte) string {
	switch k := t.Kind; {
	case k == Text:
		return string(textOf(value))
	case k == Bool:
		return strconv.FormatBool(value[0] != 0)
	case k.Signed():
		return strconv.FormatInt(signedOf(t, value), 10)
	case k.Unsigned():
		return strconv.FormatUint(unsignedOf(t, value), 10)
	case k.Float():
		return strconv.FormatFloat(Number(t, value), 'g', -1, 8*t.Size)
	case k == Duration:
		return time.Duration(signedOf(t, value)).String()
	case k == Time:
		return time.Unix(0, signedOf(t, value)).UTC().Format(time.RFC3339Nano)
	}
	panic("schema: Format of " + t.String() + ", which is not a scalar")
}

// Compare orders the scalars at the start of a and b, as [cmp.Compare] does.
func Compare(t *Type, a, b []byte) int {
	switch k := t.Kind; {
	case k == Text:
		return bytes.Compare(textOf(a), textOf(b))
	case k == Bool, k.Unsigned():
		return cmp.Compare(unsignedOf(t, a), unsignedOf(t, b))
	case k == Duration, k == Time, k.Signed():
		return cmp.Compare(signedOf(t, a), signedOf(t, b))
	case k.Float():
		return cmp.Compare(Number(t, a), Number(t, b))
	}
	panic("schema: Compare of " + t.String() + ", which is not a scalar")
}

func textOf(value []byte) []byte { return value[1:][:value[0]] }

func unsignedOf(t *Type, value []byte) uint64 {
	var word [8]byte
	copy(word[:], value[:t.Size])
	return binary.LittleEndian.Uint64(word[:])
}

func signedOf(t *Type, value []byte) int64 {
	spare := 64 - 8*t.Size
	return int64(unsignedOf(t, value)) << spare >> spare
}

// Number returns the integer or float at the start of value as a float64.
func Number(t *Type, value []byte) float64 {
	switch k := t.Kind; {
	case k == Float32:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(value)))
	case k == Float64:
		return math.Float64frombits(binary.LittleEndian.Uint64(value))
	case k.Signed():
		return float64(signedOf(t, value))
	}
	return float64(unsignedOf(t, value))
}
