package snapshot

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// withLookup returns the graph of a kernel whose lookup has rows of a struct.
func withLookup(t *testing.T, row string, l executor.Lookup) *executor.Graph {
	g := graphOf(t, row)
	k := &g.Kernels[0]
	k.Def.Lookups, k.Lookups = []lang.Lookup{lang.NewLookup("shops", 0, k.Def.State)}, []executor.Lookup{l}
	return g
}

func TestStoredRowsAreKeptConvertedDroppedOrRefused(t *testing.T) {
	const row = "struct{ A, B int32 }"
	g, rows := withLookup(t, row, executor.Lookup{Source: "s"}), &lookup.Rows{RowBytes: 8}
	copy(rows.Add([]byte("x")), packed(int32(1), int32(-2)))
	copy(rows.Add([]byte("y")), packed(int32(3), int32(4)))
	c := Checkpoint{Loaded: Loaded{"other": {Created: time.Unix(5, 0), Seq: 7}}}
	c.SetRows(g, 0, 0, rows)
	data, err := Capture(g, c).encode()
	must(t, err)
	stored, err := decode(data)
	must(t, err)
	if stored.Loaded["other"].Seq != 7 || !stored.HasOnlyCopy() {
		t.Fatalf("decoded %+v", stored)
	}

	for _, c := range []struct {
		row     string
		lookup  executor.Lookup
		want    []byte
		refusal string
	}{
		{row: row, lookup: executor.Lookup{Source: "s"}, want: rows.Data},
		{row: "struct{ B int64 }", lookup: executor.Lookup{Source: "s"}, want: packed([]byte("\x01x"), int64(-2), []byte("\x01y"), int64(4))},
		{row: row, lookup: executor.Lookup{Source: "another"}},
		{row: "struct{ A, B, C int32 }", lookup: executor.Lookup{Source: "s"}, refusal: "they lack the new field C"},
		{row: "struct{ A, B float32 }", lookup: executor.Lookup{Source: "s"}, refusal: "stored field A as int32"},
		{row: row, lookup: executor.Lookup{Source: "s", MaxRows: 1}, refusal: "max_rows is now below their number, 2"},
	} {
		restored, err := stored.Restore(withLookup(t, c.row, c.lookup))
		if _, refused := errors.AsType[*RefusedError](err); refused || c.refusal != "" {
			if !refused || c.refusal == "" || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("%s: got %v, want %q", c.row, err, c.refusal)
			}
		} else if got := restored.Kernels[0].Lookups[0]; (got == nil) != (c.want == nil) || got != nil && !bytes.Equal(got.Data, c.want) {
			t.Errorf("%s: got the rows %v, want %v", c.row, got, c.want)
		}
	}
}
