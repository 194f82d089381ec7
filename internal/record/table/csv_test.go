package table

import (
	"math"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ringbus/ringbus/internal/record/schema"
)

func TestCSVAsPeopleSaveIt(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("größe\ty\r\n1.5\t-2\r\n3\t4\r\n")
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"clean":              "1.5,-2\n3,4\n",
		"header":             "x 1,(y)\n1.5,-2\n3,4",
		"BOM and CRLF":       "\ufeff1.5,-2\r\n3,4\r\n",
		"UTF-16":             utf16,
		"Latin-1 header":     "gr\xf6\xdfe,y\n1.5,-2\n3,4\n",
		"blank lines":        "\n1.5,-2\n\n  \n3,4\n\n",
		"spaces and quotes":  " 1.5 , \"-2\"\n\"3\",\t+4e0 \n",
		"semicolons":         "1.5;-2\n3;4\n",
		"decimal commas":     "sep=;\nx;y\n1,5;-2\n3;4,0\n",
		"a later cell tells": "1,500;-2,000\n3;4,0\n",
		"savetxt":            "# x, y\n1.500e+00  -2.000e+00 \n3.000e+00 4.000e+00\n",
		"closing separators": "x,y,\n1.5,-2,\n3,4,\n",
		"empty last rows":    "1.5,-2\n3,4\n,\n,\n",
	} {
		t.Run(name, func(t *testing.T) {
			table, err := load(t, "t.csv", content, schema.Float32)
			wantCells[float32](t, table, err, 2, 1.5, -2, 3, 4)
		})
	}
}

func TestCSVIntegersAreExact(t *testing.T) {
	table, err := load(t, "t.csv", "2,1,0\n9007199254740993,-9223372036854775808,3.000e+00", schema.Int64)
	wantCells[int64](t, table, err, 3, 2, 1, 0, 1<<53+1, math.MinInt64, 3)
	table, err = load(t, "t.csv", "id\n18446744073709551615\n", schema.Uint64)
	wantCells[uint64](t, table, err, 1, math.MaxUint64)
}

func TestCSVErrors(t *testing.T) {
	for _, c := range []struct {
		content string
		elem    schema.Kind
		want    string
	}{
		{"", schema.Float32, "no rows"},
		{"x,y\n", schema.Float32, "no rows"},
		{"1,2\n\n3,4,5\n", schema.Float32, "line 3 has 3 columns, but line 1 has 2"},
		{"1,2,\n3,4,5\n", schema.Float32, "line 2 has 3 columns"},
		{"1,2\n3,\n", schema.Float32, `line 2, column 2: "" is empty`},
		{"1,2\n3,4x\n", schema.Float32, `line 2, column 2: "4x" is not a number`},
		{"1,2\n3,\"4\n", schema.Float32, "line 2"},
		{"1,2\n,\n3,4\n", schema.Float32, "line 2 has only empty cells"},
		{"1\n\"\"\n3\n", schema.Float32, "line 2 has only empty cells"},
		{"1,inf\n", schema.Float32, "is not finite"},
		{"1,1e39\n", schema.Float32, "does not fit float32"},
		{"128\n", schema.Int8, "does not fit int8"},
		{"-1\n", schema.Uint64, "does not fit uint64"},
		{"1.5\n", schema.Int32, "not a whole number"},
		{"1e17\n", schema.Int64, "plain digits"},
		{"1,5\t2\n", schema.Float32, "decimal point"},
		{"1,5;1.234\n", schema.Float32, "one decimal mark"},
		{"1,000;2\n", schema.Float32, `line 1, column 1: the comma in "1,000" may be`},
		{"1;2\n3;-12,000\n", schema.Int32, "line 2, column 2: the comma"},
		{"x,y\r1,2\r", schema.Float32, "carriage return"},
		{"1\x00,\x002\x00", schema.Float32, "UTF-8"},
		{",x,y\n0,1,2\n", schema.Float32, "index=False"},
		{"0,1,2\n0.5,1.0,2.5\n", schema.Float32, "header=False"},
		// None of these first lines may be dropped as a header.
		{"x,1\n2,3\n", schema.Float32, "line 1, column 1"},
		{"NaN,nan\n2,3\n", schema.Float32, "line 1, column 1"},
		{"NA,NA\n2,3\n", schema.Float32, "line 1, column 1"},
		{"#DIV/0!,#N/A\n2,3\n", schema.Float32, "line 1, column 1"},
		{"1x\n2\n", schema.Float32, "line 1, column 1"},
		{"１,２\n2,3\n", schema.Float32, "line 1, column 1"},
		{",\n2,3\n", schema.Float32, "line 1 has only empty cells"},
	} {
		_, err := load(t, "t.csv", c.content, c.elem)
		wantError(t, err, c.want)
	}
}
