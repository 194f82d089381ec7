package table

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// npy lays a file out as numpy.save does.
func npy(version byte, descr, fortran, shape, data string) string {
	header := fmt.Sprintf("{'descr': '%s', 'fortran_order': %s, 'shape': %s, }", descr, fortran, shape)
	return withHeader(version, header, data)
}

func withHeader(version byte, header, data string) string {
	start := 12
	if version == 1 {
		start = 10
	}
	header += strings.Repeat(" ", 63-(start+len(header))%64) + "\n"
	prefix := binary.LittleEndian.AppendUint32(append([]byte(npyMagic), version, 0), uint32(len(header)))
	return string(prefix[:start]) + header + data
}

func encoded[T any](order binary.ByteOrder, values ...T) string {
	data, _ := binary.Append(nil, order, values)
	return string(data)
}

func TestNPYLayouts(t *testing.T) {
	rows := encoded[float32](binary.LittleEndian, 1, 2, 3, 4, 5, 6)
	for name, content := range map[string]string{
		"version 1":  npy(1, "<f4", "False", "(2, 3)", rows),
		"version 2":  npy(2, "<f4", "False", "(2, 3)", rows),
		"version 3":  npy(3, "<f4", "False", "(2, 3)", rows),
		"Python 2":   npy(1, "<f4", "False", "(2L, 3L)", rows),
		"big-endian": npy(1, ">f4", "False", "(2, 3)", encoded[float32](binary.BigEndian, 1, 2, 3, 4, 5, 6)),
		"Fortran":    npy(1, ">f4", "True", "(2, 3)", encoded[float32](binary.BigEndian, 1, 4, 2, 5, 3, 6)),
		"other keys": withHeader(1, `{"shape":(2,3,),"fortran_order":False,"descr":"<f4"}`, rows),
	} {
		t.Run(name, func(t *testing.T) {
			table, err := load(t, "t.npy", content, schema.Float32)
			wantCells[float32](t, table, err, 3, 1, 2, 3, 4, 5, 6)
		})
	}
}

func TestNPYIntegers(t *testing.T) {
	table, err := load(t, "t.npy", npy(1, "|u1", "False", "(1, 3)", "\x01\x02\xff"), schema.Uint8)
	wantCells[uint8](t, table, err, 3, 1, 2, 255)
	table, err = load(t, "t.npy", npy(1, ">i8", "False", "(2, 1)", encoded[int64](binary.BigEndian, math.MinInt64, 7)), schema.Int64)
	wantCells[int64](t, table, err, 1, math.MinInt64, 7)
}

func TestNPYConvertsAsTheWireDoes(t *testing.T) {
	little := binary.LittleEndian
	table, err := load(t, "t.npy", npy(1, "<f8", "False", "(3,)", encoded[float64](little, 0.1, 1<<24+1, 1e-60)), schema.Float32)
	wantCells[float32](t, table, err, 1, 0.1, 1<<24, 0)
	table, err = load(t, "t.npy", npy(1, ">f2", "True", "(2, 2)", "\x3c\x00\xc1\x00\x00\x01\x7b\xff"), schema.Float64)
	wantCells[float64](t, table, err, 2, 1, 0x1p-24, -2.5, 65504)
	table, err = load(t, "t.npy", npy(1, "<f4", "False", "(1, 2)", encoded[float32](little, -128, 127)), schema.Int8)
	wantCells[int8](t, table, err, 2, -128, 127)
	_, err = load(t, "t.npy", npy(1, "<f4", "False", "(1, 2)", encoded[float32](little, 1, 2.5)), schema.Int8)
	wantError(t, err, "[0, 1] is 2.5", "not a whole number")
	_, err = load(t, "t.npy", npy(1, "<i8", "False", "(1,)", encoded[int64](little, -1)), schema.Uint64)
	wantError(t, err, "[0, 0] is -1", "does not fit uint64")

	stored, want := make([]int64, 7*1536), make([]float32, 7*1536) // more than one block
	for i := range stored {
		stored[i], want[i] = int64(i), float32(i)
	}
	table, err = load(t, "t.npy", npy(1, "<i8", "False", "(7, 1536)", encoded(little, stored...)), schema.Float32)
	wantCells(t, table, err, 1536, want...)
}

func TestNPYErrors(t *testing.T) {
	four := encoded[float32](binary.LittleEndian, 1, 2, 3, 4)
	nan := encoded(binary.LittleEndian, 1, 2, float32(math.NaN()), 4)
	for name, c := range map[string]struct {
		content string
		want    []string
	}{
		"too large":  {npy(1, "<f8", "True", "(2, 2)", encoded[float64](binary.LittleEndian, 1, 1e39, 3, 4)), []string{"[1, 0] is 1e+39", "does not fit float32"}},
		"half inf":   {npy(1, "<f2", "False", "(1,)", "\x00\xfc"), []string{"[0, 0] is -Inf"}},
		"bools":      {npy(1, "|b1", "False", "(1,)", "\x01"), []string{"holds bool", "wants float32", "astype"}},
		"strings":    {npy(1, "<U2", "False", "(1, 2)", four), []string{"<U2", "wants float32"}},
		"records":    {withHeader(1, "{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (4,), }", four), []string{"structured"}},
		"scalar":     {npy(1, "<f4", "False", "()", four), []string{"shape ()", "(rows, columns)"}},
		"cube":       {npy(1, "<f4", "False", "(1, 2, 2)", four), []string{"(1, 2, 2)", "(rows, columns)"}},
		"no rows":    {npy(1, "<f4", "False", "(0, 4)", ""), []string{"at least one row"}},
		"negative":   {npy(1, "<f4", "False", "(-2, -2)", four), []string{"not a list of lengths"}},
		"huge":       {npy(1, "<f4", "False", "(4294967296, 4294967296)", four), []string{"limit of 4 GiB"}},
		"cut":        {npy(1, "<f4", "False", "(5, 1)", four), []string{"takes 20 bytes", "has 16"}},
		"two arrays": {npy(1, "<f4", "False", "(3, 1)", four), []string{"takes 12 bytes", "has 16"}},
		"NaN":        {npy(1, "<f4", "False", "(2, 2)", nan), []string{"[1, 0] is NaN"}},
		"version 4":  {npy(4, "<f4", "False", "(2, 2)", four), []string{"version 4.0"}},
		"no shape":   {withHeader(1, "{'descr': '<f4'}", four), []string{"lacks"}},
		"text":       {"1,2,3,4,5,6\n", []string{"not a NumPy file"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := load(t, "t.npy", c.content, schema.Float32)
			wantError(t, err, append(c.want, "t.npy: ")...)
		})
	}
}

func TestNPYCutAnywhereIsAnError(t *testing.T) {
	whole := npy(2, "<i2", "False", "(2, 2)", "12345678")
	for n := range len(whole) + 1 {
		if _, err := load(t, "t.npy", whole[:n], schema.Int16); (err == nil) != (n == len(whole)) {
			t.Errorf("%d of %d bytes gave %v", n, len(whole), err)
		}
	}
}
