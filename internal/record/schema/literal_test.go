package schema

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParseLiteral(t *testing.T) {
	for _, test := range []struct {
		kind Kind
		text string
		bits uint64
	}{
		{Bool, "true", 1},
		{Bool, "False", 0},
		{Int8, "-128", 0x80},
		{Int8, "+127", 0x7f},
		{Int16, "010", 10},
		{Int32, "1_000", 1000},
		{Int32, "1.5e3", 1500},
		{Int32, "64.0", 64},
		{Int64, "-9223372036854775808", 1 << 63},
		{Int64, "9007199254740993.0", 1<<53 + 1},
		{Uint8, "0xff", 255},
		{Uint8, "-0", 0},
		{Uint64, "18446744073709551615", math.MaxUint64},
		{Float32, "0.1", uint64(math.Float32bits(0.1))},
		{Float64, ".5", math.Float64bits(0.5)},
		{Float64, "1_000.5", math.Float64bits(1000.5)},
		{Float64, "-.inf", math.Float64bits(math.Inf(-1))},
		{Duration, "1m30s", 90e9},
		{Duration, "0", 0},
		{Time, "1970-01-01T01:00:01.5+01:00", 1.5e9},
	} {
		typ := Scalar(test.kind)
		want := binary.LittleEndian.AppendUint64(nil, test.bits)[:typ.Size]
		if got, err := Parse(typ, test.text); err != nil || !bytes.Equal(got, want) {
			t.Errorf("Parse(%s, %q) = %x, %v; want %x", typ, test.text, got, err, want)
		}
	}
}

func TestRefusedLiterals(t *testing.T) {
	for _, test := range []struct {
		kind       Kind
		text, want string
	}{
		{Bool, "yes", "write true or false"},
		{Int8, "128", "holds -128 to 127"},
		{Int8, "-129", "holds -128 to 127"},
		{Uint16, "-1", "holds 0 to 65535"},
		{Uint64, "18446744073709551616", "does not fit uint64"},
		{Int64, "1e999", "does not fit int64"},
		{Int64, "1e999999999", "not a whole number"},
		{Int64, "1.5", "not a whole number"},
		{Int64, "4/2", "not a whole number"},
		{Int64, "1,000", "not a whole number"},
		{Int64, "", "not a whole number"},
		{Float32, "1e39", "does not fit float32"},
		{Float64, "NaN", "not a number"},
		{Float64, "0,5", "not a number"},
		{Duration, "30", "like 250ms"},
		{Time, "2025-01-31", "RFC 3339"},
		{Time, "2300-01-01T00:00:00Z", "1678 to 2261"},
		{Text, strings.Repeat("é", 32), "64 bytes long"},
		{Text, "\xff", "not UTF-8"},
	} {
		if _, err := Parse(Scalar(test.kind), test.text); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("Parse(%s, %q) gave %v, want %q", Scalar(test.kind), test.text, err, test.want)
		}
	}
}

func TestFormatThenParseIsTheIdentity(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		typ := Scalar(Kind(rapid.IntRange(int(Bool), int(Duration)).Draw(t, "kind")))
		value := rapid.SliceOfN(rapid.Byte(), typ.Size, typ.Size).Draw(t, "value")
		switch {
		case typ.Kind == Bool:
			value[0] &= 1
		case typ.Kind == Text:
			clear(value)
			value[0] = byte(copy(value[1:], rapid.StringN(0, -1, 63).Draw(t, "text")))
		case typ.Kind.Float() && math.IsNaN(Number(typ, value)):
			t.Skip("NaN is no literal")
		}
		text := Format(typ, value)
		if got, err := Parse(typ, text); err != nil || !bytes.Equal(got, value) {
			t.Fatalf("%s %x is written %q, which reads as %x, %v", typ, value, text, got, err)
		}
	})
}

func TestCompareLiterals(t *testing.T) {
	for kind, ascending := range map[Kind][]string{
		Bool:     {"false", "true"},
		Int8:     {"-128", "-1", "0", "127"},
		Int32:    {"-256", "1", "256"},
		Uint64:   {"1", "256", strconv.FormatUint(1<<63, 10)},
		Float32:  {"-inf", "-2", "-1", "0.5", "inf"},
		Duration: {"-1s", "90s", "2m"},
		Time:     {"1960-01-01T00:00:00Z", "2020-01-01T00:00:00Z"},
		Text:     {"", "aa", "b"},
	} {
		typ := Scalar(kind)
		for i, a := range ascending {
			for j, b := range ascending {
				x, _ := Parse(typ, a)
				y, _ := Parse(typ, b)
				if got := Compare(typ, x, y); got != cmp.Compare(i, j) {
					t.Errorf("Compare(%s, %s, %s) = %d", typ, a, b, got)
				}
			}
		}
	}
}
