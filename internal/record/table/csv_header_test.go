package table

import (
	"testing"

	"github.com/ringbus/ringbus/internal/record/schema"
)

func TestAFirstLineThatMayBeAHeaderNeedsAnAnswer(t *testing.T) {
	for name, content := range map[string]string{
		"pandas":              "0,1,2\n0.5,1.0,2.5\n3.0,4.0,5.0\n",
		"pandas, %g":          "0,1,2\n0.5,1,2.5\n3,4,5\n",
		"pandas, quoted":      "\"0\",\"1\",\"2\"\n\"0.5\",\"1\",\"2.5\"\n\"3\",\"4\",\"5\"\n",
		"pandas, index":       ",0,1,2\n0,0.5,1.0,2.5\n1,3.0,4.0,5.0\n",
		"pandas, a selection": "0,2,7\n0.5,1.0,2.5\n3.0,4.0,5.0\n",
		"write.csv":           "\"\",\"V1\",\"V2\",\"V3\"\n\"1\",0.5,1,2.5\n\"2\",3,4,5\n",
		"write.csv2":          "\"\";\"1\";\"2\";\"3\"\n\"1\";0,5;1;2,5\n\"2\";3;4;5\n",
		"quoted names":        "\"8\",\"4\",\"0.5\"\n0.5,1,2.5\n3,4,5\n",
		"spreadsheet":         "\ufeffsep=;\r\n1;2;3\r\n0,5;1;2,5\r\n3;4;5\r\n",
		"years":               "2023\t2024\t2025\n0.5\t1\t2.5\n3\t4\t5\n",
	} {
		t.Run(name, func(t *testing.T) {
			_, err := load(t, "t.csv", content, schema.Float32)
			wantError(t, err, "Is that line a header?", "header: true")
			table, err := loadWith(t, "t.csv", content, schema.Float32, HeaderPresent)
			wantCells[float32](t, table, err, 3, 0.5, 1, 2.5, 3, 4, 5)
		})
	}
}

func TestHeaderDecides(t *testing.T) {
	for content, cols := range map[string]int{"0\n7\n": 1, "0,1\n7,7\n": 2, "0 1 2 3\n7 7 7 7\n": 4} {
		_, err := load(t, "t.csv", content, schema.Int8)
		wantError(t, err, "Is that line a header?")
		sevens := []int8{7, 7, 7, 7}[:cols]
		table, err := loadWith(t, "t.csv", content, schema.Int8, HeaderPresent)
		wantCells(t, table, err, cols, sevens...)
		table, err = loadWith(t, "t.csv", content, schema.Int8, HeaderAbsent)
		wantCells(t, table, err, cols, append([]int8{0, 1, 2, 3}[:cols], sevens...)...)
	}
	_, err := loadWith(t, "t.csv", "a,b\n1,2\n", schema.Int8, HeaderAbsent)
	wantError(t, err, "line 1, column 1")
	_, err = loadWith(t, "t.csv", ",0\n0,5\n2,6\n", schema.Int8, HeaderPresent)
	wantError(t, err, `line 3 has the label "2"`)
	_, err = loadWith(t, "t.csv", "\"V1\" \"V2\"\n\"1\" 5 6\n", schema.Int8, HeaderPresent)
	wantError(t, err, "row.names=FALSE")
}

func TestOrdinaryFirstRowsNeedNoAnswer(t *testing.T) {
	for _, content := range []string{
		"1,2,3\n4,5,6\n", "1,0,0\n0.5,0.5,0\n", "0,0\n0.5,1.5\n", "3,4\n0.6,0.8\n", "1\n0.5\n", "0.0,1.0,2.0\n0.5,1.5,2.5\n",
		"1,5,9\n0.5,2,3\n", "\"1\",\"2\"\n\"3\",\"4\"\n", "a,b\n0,1\n0.5,1.5\n", "\"a\",\"b\"\n1,2\n3,4\n",
	} {
		if table, err := load(t, "t.csv", content, schema.Float32); err != nil || table.Rows != 2 {
			t.Errorf("%q gives %v, %v", content, table, err)
		}
	}
}
