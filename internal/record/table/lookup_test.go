package table

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ringbus/ringbus/internal/record/schema"
)

var shopRow = &schema.Type{Kind: schema.Struct, Name: "Shop", Size: 80, Fields: []schema.Field{
	{Name: "risk", Type: schema.Scalar(schema.Float64)},
	{Name: "open", Offset: 8, Type: schema.Scalar(schema.Bool), Optional: true, Default: []byte{1}},
	{Name: "city", Offset: 9, Type: schema.Scalar(schema.Text)},
}}

// readShops returns a file's rows in words.
func readShops(name, content, key string) (string, error) {
	var keys []string
	var rows [][]byte
	err := ReadLookup(strings.NewReader(content), name, LookupSpec{Row: shopRow, Key: key, MaxRows: 3, Add: func(key []byte) []byte {
		keys, rows = append(keys, string(key)), append(rows, make([]byte, shopRow.Size))
		return rows[len(rows)-1]
	}})
	var text strings.Builder
	for i, key := range keys {
		fmt.Fprint(&text, key, ":")
		for _, f := range shopRow.Fields {
			fmt.Fprint(&text, " ", schema.Format(f.Type, rows[i][f.Offset:]))
		}
		text.WriteString("; ")
	}
	return text.String(), err
}

func TestALookupIsTheSameHoweverItsFileWasSaved(t *testing.T) {
	const want = "007: 0.25 true Köln; s2: 1500 false New York; "
	const lines = "{\"shop\":\"007\",\"risk\":0.25,\"city\":\"Köln\"}\r\n\r\n{\"shop\":\"s2\",\"risk\":1500,\"open\":false,\"city\":\"New York\"}"
	utf16 := func(text string) string {
		encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		return encoded
	}
	for _, c := range []struct{ name, content, key string }{
		{"plain.csv", "shop,risk,open,city\n007,0.25,,Köln\ns2,1500,false,New York\n", ""},
		{"excel.CSV", "\ufeffsep=;\r\nShop;Risk;Open;City;\r\n007;0,25;TRUE;Köln;\r\n;;;;\r\ns2;1,5E+03;FALSE;\"New York\";\r\n", ""},
		{"unicode.txt", utf16("shop\trisk\topen\tcity\r\n007\t0.25\t\tKöln\r\ns2\t1500\tfalse\t New York \r\n"), ""},
		{"key.csv", "risk,note,key,open,city\n0.25,x,007,,Köln\n1500,x,s2,false,New York\n", ""},
		{"named.csv", ",risk,id,open,city\n0,0.25,007,,Köln\n1,1500,s2,false,New York\n", "id"},
		{"plain.jsonl", lines, ""},
		{"powershell.ndjson", utf16(lines), "shop"},
	} {
		if got, err := readShops(c.name, c.content, c.key); got != want || err != nil {
			t.Errorf("%s: got %q and %v", c.name, got, err)
		}
	}
}

func TestAnAmbiguousLookupIsRefusedByItsLine(t *testing.T) {
	const header = "shop,risk,city\n"
	for want, content := range map[string]string{
		`line 4 repeats the key "a" of line 2`:    header + "a,1,x\n\na,2,y\n",
		"line 2 has an empty key":                 header + ",1,x\n",
		"line 2 has a key of 64 bytes":            header + strings.Repeat("k", 64) + ",1,x\n",
		"line 5 is beyond the max_rows of 3":      header + "a,1,\nb,1,\nc,1,\nd,1,\n",
		"line 2 has 4 columns":                    header + "a,1,5,x\n",
		`line 2, column risk: "" is empty`:        header + "a,,x\n",
		"line 2 is not text in UTF-8":             header + "a,1,K\xf6ln\n",
		"line 3 repeats the names of line 1":      header + "a,1,x\n" + header,
		`line 1 has no column "city"`:             "shop,risk\na,1\n",
		`names both column 2 and column 4 "risk"`: "shop,risk,city,risk\na,1,x,2\n",
		`the first column, "city"`:                "city,shop,risk\nx,a,1\n",
		"the first column has no name":            ",shop,risk,city\n0,a,1,x\n",
		"may be a decimal mark or a thousands":    "shop;risk;city\na;1,500;x\n",
		"the file is empty":                       "\n",
		`line 2: field "risk" is missing`:         `{"shop":1,"risk":1,"city":""}` + "\n" + `{"shop":2,"city":""}`,
		"line 1 is not a JSON object":             "{\n}",
	} {
		name := "shops.csv"
		if strings.HasPrefix(content, "{") {
			name = "shops.jsonl"
		}
		_, err := readShops(name, content, "")
		wantError(t, err, name, want)
	}
}

func TestTheOnlyColumnThatCanHoldKeysNeedsNoName(t *testing.T) {
	var key string
	row := &schema.Type{Kind: schema.Struct, Size: 8, Fields: shopRow.Fields[:1]}
	err := ReadLookup(strings.NewReader(`{"risk":1,"shop":"a"}`), "sorted.jsonl", LookupSpec{Row: row, MaxRows: 1, Add: func(k []byte) []byte {
		key = string(k)
		return nil
	}})
	if key != "a" || err != nil {
		t.Errorf("got the key %q and %v", key, err)
	}
}
