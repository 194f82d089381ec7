package lookup

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

func newTable(tb testing.TB, rowBytes, maxRows int) *Table {
	tb.Helper()
	shape, err := NewShape(rowBytes, maxRows, 16)
	if err != nil {
		tb.Fatal(err)
	}
	table, err := New(shape)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(table.Free)
	return table
}

func (t *Table) row(key string) (row string, found bool) {
	if at := t.Find(ring.TextOf(key)); at != nil {
		return string(unsafe.Slice((*byte)(at), t.header.RowBytes)), true
	}
	return "", false
}

// The keys' lengths drift, so a table that could not use one length's room for another would overrun its memory.
func TestATableIsAMapWhoseRoomIsReused(t *testing.T) {
	for _, c := range []struct{ rowBytes, maxRows int }{{1, 1}, {3, 40}, {16, 900}, {1100, 200}} {
		random, table, want := rand.New(rand.NewPCG(16, uint64(c.rowBytes))), newTable(t, c.rowBytes, c.maxRows), map[string]string{}
		var keys []string
		for step := range 60_000 {
			key := strings.Repeat("0", ring.MaxText) + strconv.Itoa(random.IntN(2*c.maxRows))
			key = key[len(key)-(step/400+random.IntN(3))%keyLengths:]
			deletes := random.IntN(5) < 2
			if len(keys) > 0 && random.IntN(3) < 1+step/5000%2 {
				key, keys = keys[0], keys[1:]
			}
			text, row := ring.TextOf(key), bytes.Repeat([]byte{byte(step)}, c.rowBytes)
			old, had := want[key]
			if got, found := table.row(key); got != old || found != had {
				t.Fatalf("%+v, step %d: key %q has %q, and should have %q", c, step, key, got, old)
			}
			if deletes {
				table.Delete(&text)
				delete(want, key)
			} else if fits := had || len(want) < c.maxRows; table.Put(&text, row) != fits {
				t.Fatalf("%+v, step %d: the put of %q should give %t", c, step, key, fits)
			} else if fits {
				want[key], keys = string(row), append(keys, key)
			}
		}
		rows, got := table.Rows(), map[string]string{}
		for key, row := range rows.All() {
			got[string(key)] = string(row)
		}
		built, err := Build(rows)
		if err = errors.Join(err, rows.Check()); err != nil || !maps.Equal(got, want) || table.Len() != len(want) || !bytes.Equal(built.Rows().Data, rows.Data) {
			t.Errorf("%+v: it lists %d rows of %d, or a table built from them differs: %v", c, len(got), len(want), err)
		}
	}
}

func TestATableTakesAtMostTwiceItsKeysAndRows(t *testing.T) {
	const from, to = 5000, 100_000
	for _, c := range []struct{ keyBytes, rowBytes int }{{7, 1}, {5, 4}, {5, 8}, {10, 8}, {10, 16}, {36, 24}, {63, 1}, {5, 129}} {
		table, row := newTable(t, c.rowBytes, 1_000_000), make([]byte, c.rowBytes)
		for i := range to {
			key := ring.TextOf(fmt.Sprintf("%0*d", c.keyBytes, i))
			table.Put(&key, row)
			used := 0
			for _, e := range table.Used() {
				used += e.Bytes
			}
			if size := table.Len() * (c.keyBytes + c.rowBytes); i >= from && used > 2*size {
				t.Fatalf("%+v: %d rows of %d bytes take %d", c, table.Len(), size, used)
			}
		}
	}
}

func TestAFullTableHasRoomForAnyKeys(t *testing.T) {
	for _, maxRows := range []int{1, 63, 64, 65, 1000} {
		table := newTable(t, 8, maxRows)
		for i := range maxRows { // a page for each length, and then the longest keys
			key := ring.TextOf(fmt.Sprintf("%063d", i)[max(ring.MaxText-i, 0):])
			if !table.Put(&key, make([]byte, 8)) {
				t.Fatalf("a table of %d refused row %d", maxRows, i)
			}
		}
	}
	if _, err := NewShape(1<<20, 1_000_000, 0); err == nil {
		t.Error("a terabyte of rows was accepted")
	}
}

func TestBuildRefusesARepeatedKey(t *testing.T) {
	rows := &Rows{RowBytes: 2}
	if empty, err := Build(rows); err != nil || empty.Find(ring.Text{}) != nil {
		t.Errorf("with no rows: %v", err)
	}
	for _, key := range []string{"a", "b", "a"} {
		rows.Add([]byte(key))
	}
	_, err := Build(rows)
	if repeated, ok := errors.AsType[*DuplicateError](err); !ok || *repeated != (DuplicateError{"a", 2}) {
		t.Errorf("got %v", err)
	}
}

// BenchmarkLoad shows how the time for each row grows with their number.
func BenchmarkLoad(b *testing.B) {
	for _, rows := range []int{100_000, 1_000_000} {
		keys, row := make([]ring.Text, rows), make([]byte, 16)
		for i := range keys {
			keys[i] = ring.TextOf(fmt.Sprintf("shop%06d", i))
		}
		b.Run(strconv.Itoa(rows), func(b *testing.B) {
			for b.Loop() {
				table := newTable(b, len(row), rows)
				for i := range keys {
					table.Put(&keys[i], row)
				}
				table.Free()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*rows), "ns/row")
		})
	}
}
