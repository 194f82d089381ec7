package snapshot

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/s2"
)

// golden was written by the first release that had the format. It is never written again.
const golden = "testdata/version1.snapshot"

// everyKind is what golden holds.
func everyKind(t testing.TB) *Snapshot {
	g := graphOf(t, `struct {
		B bool; I8 int8; I16 int16; I32 int32; I64 int64; U8 uint8; U16 uint16; U32 uint32; U64 uint64
		F32 float32; F64 float64; At ring.Time; For ring.Duration; Name ring.Text; points [2]struct{ X, Y int16 } }`)
	g.Kernels[0].TTL, g.Kernels[0].MaxKeys = 100, 5000
	g.Kernels = append(g.Kernels, graphOf(t, "").Kernels...)
	g.Kernels[1].Name = "stateless"
	s := aged(g)
	s.Clock, s.TickStamp, s.Kernels[0].State.Stamp, s.Kernels[1].State.Stamp = 1<<64-1, 1<<63+1, 1<<62+1, 9
	copy(s.Kernels[0].Add([]byte("\xff\x00"), Never).State(), packed(
		true, int8(-1), int16(-2), int32(-3), int64(-4), uint8(5), uint8(0), uint16(6), uint32(7), uint64(8),
		float32(0.5), int32(0), 1.5, int64(9), int64(10), [64]byte{2, 'h', 'i'}, []int16{1, 2, 3, 4}))
	return s
}

func bodyOf(t testing.TB, data []byte) []byte {
	t.Helper()
	body, err := io.ReadAll(s2.NewReader(bytes.NewReader(data[12 : len(data)-4])))
	must(t, err)
	return body
}

func readGolden(t testing.TB) []byte { return readFile(t, golden) }

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func TestVersionOneIsReadAndWrittenAsEver(t *testing.T) {
	got, err := decode(readGolden(t))
	must(t, err)
	if diff := cmp.Diff(everyKind(t), got); diff != "" {
		t.Error(diff)
	}
	// Only the bodies are compared, since a compressor may improve.
	written, err := everyKind(t).encode()
	must(t, err)
	if diff := cmp.Diff(bodyOf(t, readGolden(t)), bodyOf(t, written)); diff != "" {
		t.Error(diff)
	}
	if !bytes.HasPrefix(written, []byte("RINGSNAP\x01\x00\x00\x00")) {
		t.Errorf("a snapshot with no sorter begins with %q", written[:12])
	}
}

func TestEveryFlippedByteAndEveryCutIsFound(t *testing.T) {
	data := readGolden(t)
	for i := range data {
		flipped := slices.Clone(data)
		flipped[i] ^= 1 << (i % 8)
		for _, damaged := range [][]byte{flipped, data[:i]} {
			if _, err := decode(damaged); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("damage at byte %d gives %v", i, err)
			}
		}
	}
}

func TestALaterVersionIsRefusedByName(t *testing.T) {
	_, err := decode([]byte("RINGSNAP\x05\x00\x00\x00 in some other form"))
	if _, later := errors.AsType[*VersionError](err); !later || !strings.Contains(err.Error(), "format version 5") {
		t.Errorf("got %v", err)
	}
}

// FuzzBody gets past the checksums, which would otherwise turn every case away.
func FuzzBody(f *testing.F) {
	f.Add(bodyOf(f, readGolden(f)))
	f.Add(bodyOf(f, readFile(f, goldenSorter)))
	g := graphOf(f, "struct{ I8 int64; B bool; points [2]struct{ Y, X int32 } }")
	f.Fuzz(func(t *testing.T, body []byte) {
		data, err := seal(latestVersion, func(w io.Writer) error { _, err := w.Write(body); return err })
		must(t, err)
		s, err := decode(data)
		if err != nil {
			if !errors.Is(err, ErrCorrupt) {
				t.Fatal(err)
			}
			return
		}
		_, _ = s.Restore(g) // it may refuse, but not panic
		data, err = s.encode()
		must(t, err)
		_, err = decode(data)
		must(t, err)
	})
}
