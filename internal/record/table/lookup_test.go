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

func TestALookupsFileHasTheValuesOfAPayload(t *testing.T) {
	row := &schema.Type{Kind: schema.Struct, Name: "Row", Size: 16, Fields: []schema.Field{
		{Name: "at", Type: schema.Scalar(schema.Time), Optional: true, Present: &schema.Field{Offset: 8}},
		{Name: "Q", Offset: 9, Type: schema.Scalar(schema.Bool)},
	}}
	read := func(name, content, zone string) (got string) {
		var rows [][]byte
		spec := LookupSpec{Row: row, MaxRows: 9, Add: func([]byte) []byte {
			rows = append(rows, make([]byte, row.Size))
			return rows[len(rows)-1]
		}}
		if zone != "" && spec.Times.Set("zone", zone) != nil {
			t.Fatal(zone)
		}
		if err := ReadLookup(strings.NewReader(content), name, spec); err != nil {
			return err.Error()
		}
		for _, r := range rows {
			got += fmt.Sprintf("%s%d", schema.Format(row.Fields[0].Type, r), r[8:10])
		}
		return got
	}
	const want = "2024-07-01T07:30:00Z[1 1]1970-01-01T00:00:00Z[0 0]1970-01-01T00:00:00Z[0 1]"
	for name, content := range map[string]string{
		"f.csv":   "key,at,q,Q\na,2024-07-01 09:30,0,ON\nb,0001-01-01T00:00:00Z,1,0\nc,,0,true\n",
		"f.jsonl": `{"key":"a","at":"2024-07-01 09:30","q":0,"Q":"ON"}` + "\n" + `{"key":"b","at":"0001-01-01T00:00:00Z","Q":0}` + "\n" + `{"key":"c","Q":true}`,
	} {
		if got := read(name, content, "Europe/Berlin"); got != want {
			t.Errorf("%s gave %s", name, got)
		}
		if got := read(name, content, ""); !strings.Contains(got, "has no zone") {
			t.Errorf("with no zone, %s gave %s", name, got)
		}
		if got := read(name, strings.ReplaceAll(content, "Q", "Z"), "UTC"); !strings.Contains(got, `"Q"`) {
			t.Errorf("with only q, %s gave %s", name, got)
		}
	}
}
