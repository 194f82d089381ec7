package inputfile

import (
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// describeRecords gives each record's line, label, and payload or error, and then the error that ends the file.
func describeRecords(text, path string, live bool) string {
	var lines []string
	err := Read(iotest.HalfReader(strings.NewReader(text)), path, Spec{
		Live: live, Labels: []string{"k"},
		Fields: []codec.Field{
			{Name: "value", Path: []string{"value"}, Kind: schema.Float64, Required: true}, {Name: "count", Path: []string{"count"}, Kind: schema.Int64},
			{Name: "id", Path: []string{"id"}, Kind: schema.Text}, {Name: "at.city", Path: []string{"at", "city"}, Kind: schema.Text}, {Name: "note", Path: []string{"note"}},
			{Name: "xs", Path: []string{"xs"}, Kind: schema.Array}, {Name: "the_age", Path: []string{"the_age"}, Kind: schema.Float32, NullIsNaN: true},
			{Name: "größe", Path: []string{"größe"}},
		},
		Add: func(r *Record) {
			if r.Err != nil {
				lines = append(lines, fmt.Sprint(r.Line, " ", r.Err))
			} else {
				lines = append(lines, fmt.Sprint(r.Line, " ", r.Labels[0], " ", string(r.Payload)))
			}
		},
	})
	if err != nil {
		lines = append(lines, err.Error())
	}
	return strings.Join(lines, "\n")
}

func TestRecordsAreReadAsSpreadsheetsSaveThem(t *testing.T) {
	const clean = "k,value,id,note\n007,1.5,12,true\nb,-2.125,007,2.5\n"
	const want = `2 007 {"value":1.5,"id":"12","note":true}` + "\n" + `3 b {"value":-2.125,"id":"007","note":2.5}`
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.NewReplacer(",", "\t", ".", ",").Replace(clean))
	for name, text := range map[string]string{
		"clean":            clean,
		"a mark and CRLF":  "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"Macintosh":        strings.ReplaceAll(clean, "\n", "\r"),
		"Unicode text":     wide,
		"semicolons":       "K;Value;ID;Note;;\n007;1,5;12;TRUE;;\nb;-2,125;007;2,5;;\n;;;;;\n",
		"quotes":           `"k","value","id","note","a;b"` + "\n" + `"007","1.5","12","True",""` + "\n" + `"b","-2.125","007","2.5","x` + "\n" + `y"`,
		"padding, any way": "note , id, value ,k\ntrue , 12, 1.5 ,007 \n2.5,007,-2.125, b\nnote,id,value,k\n",
	} {
		for _, live := range []bool{false, true} {
			if got := describeRecords(text, "-", live); got != want {
				t.Errorf("%s, live %v:\n%s", name, live, got)
			}
		}
	}
}

func TestRecordsGiveTheirValuesOrTheCause(t *testing.T) {
	for _, c := range []struct{ path, text, want string }{
		{"a.csv", "sep=|\nk|value\na|1\n", `3 a {"value":1}`},
		{"a.csv", "k,value,at.city,xs,the age\na,inf,,\"[1,\n2]\",\nb,1,Oslo,,3\n", "2 a {\"value\":Infinity,\"xs\":[1, 2],\"the_age\":null}\n" + `4 b {"value":1,"at":{"city":"Oslo"},"the_age":3}`},
		{"a.csv", "k,value,note\na,1,007\na,1,\"1,2\"\n", `2 a {"value":1,"note":"007"}` + "\n" + `3 a {"value":1,"note":"1,2"}`},
		{"a.csv", "k;value\na;1,234\n", `2 a {"value":1.234}`},
		{"a.tsv", "k\tvalue\na\t1,234\na\t0,5\n", `2 a {"value":1.234}`},
		{"a.csv", "k,value\na,\"1,234\"\n", `2 wrong_type: column "value" is "1,234", whose ',' may be`},
		{"a.csv", "k;value\na;1.234\na;0,5\n", `2 wrong_type: column "value" is "1.234", whose '.' may be`},
		{"a.csv", "k;value\na;1,234\na;0.5\n", `2 wrong_type: column "value" is "1,234"`},
		{"a.csv", "k;value;count\na;1;1.000\n", `2 wrong_type: column "count" is "1.000"`},
		{"a.csv", "k,value\na,21,5\n", "2 malformed: the row has 3 cells, but line 1 names 2 columns"},
		{"a.csv", "k,value,id\na,1,5\" pipe\n", `2 malformed: bare "`},
		{"a.csv", "k,value,id\na,1,caf\xe9\n", `2 malformed: column "id" is "caf\xe9", which is not UTF-8`},
		{"a.csv", "k,celsius\n", `line 1 has no column "value"`},
		{"a.csv", "k,Value,VALUE\n", `line 1 names both column 2 and column 3 "value"`},
		{"a.csv", "k;value\na;1.234\na;1,234\n", `2 wrong_type: column "value" is "1.234"`},
		{"a.csv", "k;value\na;+1.234\na;+0,5\n", `2 wrong_type: column "value" is "1.234"`},
		{"a.csv", "k;value;note\na;2,125;1.2\n", `2 a {"value":2.125,"note":1.2}`},
		{"a.csv", "k;value\na;21.500\n", `2 a {"value":21.500}`},
		{"a.csv", "k,value,gr\xf6\xdfe\n", "line 1 is not text in UTF-8"},
		{"a.csv", `{"k":"a"}`, "line 1 is not the header of a CSV file"},
		{"a.xlsx", "PK\x03\x04\"\x00\n", "it is not text"},
		{"a.jsonl", gzipped(`{"k":"a"}`), "it is not text"},
		{"a.CSV.gz", gzipped("k,value\na,1\n"), `2 a {"value":1}`},
		{"a.gz", gzipped(`{"k":"a"}`), `1 a {"k":"a"}`},
		{"a.gz", strings.TrimSuffix(gzipped("k,value\na,12"), "\x00"), "unexpected EOF"},
		{"a.gz", "", "it is not gzip"},
		{"-", `{"topic":"t","key":"a","stage":"main","partition":0,"payload":{"value":1}}`, "its lines are those of worker ctl tap"},
		{"-", `{"subject":"out.a","payload":{"value":1}}`, "its lines are results of worker run"},
		{"-", `{"subject":"out.a","payload":1,"k":"a"}`, "1 a {"},
		{"a.json", "{\"data\": [\n{\"k\": 1},\n{\"k\": 2}\n]}", "its JSON spans lines"},
		{"a.json", "[{\"k\": 1}" + strings.Repeat("\n, {\"k\": 2}", 10_000) + "]", "its JSON spans lines"},
		{"a.json", "[" + strings.Repeat(`{"k":1},`, 10_000) + `{"k":1}]`, `1 1 {"k":1}`},
		{"a.json", "[" + strings.Repeat(`{"k":1} ,`, 7) + strings.Repeat(`{"k":1},`, 10_000) + `{"k":1}]`, `1 1 {"k":1}`}, // the sample ends in a comma
		{"a.jsonl", "{\"k\":\n" + strings.Repeat("{\"k\":1}\n", 4), "1 malformed"},
		{"a", "\n" + `[{"K":"\u0061"},{"k":7}]`, `2 a {"K":"\u0061"}` + "\n" + `2 7 {"k":7}`},
		{"a", `{"a":"k","K":"b","k": "c"}`, `1 c {`},
		{"a", `{"a":{"k":"b"},"k":"c"}`, `1 c {`},
		{"a", `{"k":"b","k":"c"}`, `1 repeated_field`},
		{"a", `{"k":[1]}`, `1 wrong_type: field "k" is [1]`},
		{"a.jsonl", "{\n\"k\": 1\n}\n", "its JSON spans lines"},
	} {
		if got := describeRecords(c.text, c.path, false); !strings.HasPrefix(got, c.want) {
			t.Errorf("%q gave:\n%s\nwant:\n%s", c.text, got, c.want)
		}
	}
}

func gzipped(text string) string {
	var packed strings.Builder
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text) // a Builder does not fail
	_ = w.Close()
	return packed.String()
}

func TestAWrongGuessAtTheDecimalMarkEndsTheFile(t *testing.T) {
	filler := strings.Repeat("a;7\n", 20_000) // longer than the trial
	for _, c := range []struct{ first, last, want string }{
		{"1.234", "0,5", `line 20003 has the number "0,5", so the "1.234" of line 2`},
		{"1,234", "0.5", `line 20003 has the number "0.5", so the "1,234" of line 2`},
		{"1,234", "1.234", `20003 wrong_type: column "value" is "1.234"`},
		{"1.234", "0.5", `20003 a {"value":0.5}`},
		{"1,234", "0,5", `20003 a {"value":0.5}`},
	} {
		got := describeRecords("k;value\na;"+c.first+"\n"+filler+"a;"+c.last+"\n", "a.csv", false)
		if got = got[strings.LastIndexByte(got, '\n')+1:]; !strings.HasPrefix(got, c.want) {
			t.Errorf("%s and then %s gave: %s", c.first, c.last, got)
		}
	}
}

// Rows with quotes and without are read in different ways, which must count lines alike.
func TestRecordsKeepTheirLinesAmongQuotesAndBlanks(t *testing.T) {
	random, text, line := rand.New(rand.NewPCG(1, 2)), []byte("k,value,other\n"), 2
	var want []string
	for range 10_000 {
		row := []string{"a,%d,x\n", "a,%d,x\r\n\r\n\n", "a,%d,\n", "\"a\",%d,\"x\r\ny\n\"\n", "a,%d,\"x\"\n\n"}[random.IntN(5)]
		text, want = fmt.Appendf(text, row, line), append(want, fmt.Sprintf(`%d a {"value":%[1]d}`, line))
		line += strings.Count(row, "\n")
	}
	want = append(want, fmt.Sprintf(`%d malformed: bare "`, line))
	if got := describeRecords(string(text)+`a,1,5"`, "a.csv", false); !strings.HasPrefix(got, strings.Join(want, "\n")) {
		t.Errorf("%.500s", got)
	}
}
