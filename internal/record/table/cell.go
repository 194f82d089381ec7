package table

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/record/schema"
)

var errNotNumber = errors.New("is not a number")

// parseCell returns the bits of a written number. Its error continues a sentence about the text.
func parseCell(text string, elem schema.Kind) (uint64, error) {
	cell := schema.Scalar(elem)
	precision := 64
	if elem == schema.Float32 {
		precision = 32
	}
	v, err := strconv.ParseFloat(text, precision)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, errNotNumber
	case err != nil:
		return 0, fmt.Errorf("does not fit %s", cell)
	case math.IsNaN(v) || math.IsInf(v, 0):
		return 0, errors.New("is not finite")
	case elem == schema.Float32:
		return uint64(math.Float32bits(float32(v))), nil
	case elem == schema.Float64:
		return math.Float64bits(v), nil
	case v != math.Trunc(v):
		return 0, fmt.Errorf("is not a whole number, and the table holds %s", cell)
	}
	// 3.0 and 3e+00 are how numpy.savetxt writes a 3. A larger number must be
	// plain digits, since a float64 could round it.
	if math.Abs(v) < 1<<53 {
		text = strconv.FormatInt(int64(v), 10)
	}
	bits, err := parseInteger(text, cell)
	if errors.Is(err, strconv.ErrSyntax) && strings.ContainsAny(text, ".eE") {
		return 0, errors.New("may have been rounded; write so large an integer in plain digits")
	}
	if err != nil {
		return 0, fmt.Errorf("does not fit %s", cell)
	}
	return bits, nil
}

func parseInteger(text string, cell *schema.Type) (uint64, error) {
	if cell.Kind.Signed() {
		n, err := strconv.ParseInt(text, 10, 8*cell.Size)
		return uint64(n), err
	}
	return strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, 8*cell.Size)
}
