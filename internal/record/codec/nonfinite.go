package codec

import (
	"bytes"
	"math"
)

// scanNonFinite reads the NaN, Infinity or -Infinity at b[i], as Python writes them in JSON. Its end is -1 if there is none.
func scanNonFinite(b []byte, i int) (f float64, end int) {
	switch {
	case hasToken(b, i, "NaN"):
		return math.NaN(), i + len("NaN")
	case hasToken(b, i, "Infinity"):
		return math.Inf(1), i + len("Infinity")
	case hasToken(b, i, "-Infinity"):
		return math.Inf(-1), i + len("-Infinity")
	}
	return 0, -1
}

// appendStrictJSON copies a value whose syntax has been checked, with null for each number that is not finite.
func appendStrictJSON(dst, value []byte) []byte {
	if c := value[0]; c == '"' || isDigit(c) || bytes.IndexByte(value, 'N') < 0 && bytes.IndexByte(value, 'I') < 0 {
		return append(dst, value...)
	}
	for i := 0; i < len(value); {
		end := i + 1
		if _, after := scanNonFinite(value, i); after >= 0 {
			dst, i = append(dst, "null"...), after
			continue
		} else if value[i] == '"' {
			end, _, _ = scanString(value, i)
		}
		dst, i = append(dst, value[i:end]...), end
	}
	return dst
}
