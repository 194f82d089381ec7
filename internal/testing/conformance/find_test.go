package conformance

import (
	"bytes"
	"strconv"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/conformance/flow"
)

func TestFindKeyGivesTheEntryThatSaveDoes(t *testing.T) {
	const keys = 95 // most of them beyond the reserved ones
	g, long := folding(t, 10, 0), strings.Repeat("k", 255)
	k := &g.Kernels[0]
	k.GrowTo = 1000
	for _, backend := range everyBackend(t) {
		p, _ := Start(t, backend, g)
		wantEntry := func(key string, want []byte) {
			t.Helper()
			if _, got, err := p.FindKey(t.Context(), k.Name, []byte(key)); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("%s finds %x, %v for key %q, want %x", backend.Name(), got, err, key, want)
			}
		}
		wantEntry("0", nil)
		if _, err := Drive(p, g, append(newKeys(0, keys, 1), at(1, long, flow.Event{})), 0); err != nil {
			t.Fatal(err)
		}
		states, err := p.Save(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		entry := func(i int) []byte { return states[0].Entries[i*k.EntryStride():][:k.EntryStride()] }
		for i := range keys {
			wantEntry(strconv.Itoa(i), entry(i))
		}
		wantEntry(long, entry(keys))
		wantEntry(long[1:], nil)
	}
}
