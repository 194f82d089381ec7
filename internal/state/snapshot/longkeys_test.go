package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
)

func TestLongKeysAreStoredOnlyWhereTheyAreNeeded(t *testing.T) {
	s := Empty(graphOf(t, "struct{ N int64 }"))
	k, keys := &s.Kernels[0], []string{strings.Repeat("a", 63), strings.Repeat("a", 64), strings.Repeat("a", 255)}
	for i, key := range keys {
		k.Add([]byte(key), Never)
		if want := []uint32{firstVersion, longKeyVersion}[min(i, 1)]; s.version() != want {
			t.Errorf("with a key of %d bytes the version is %d, want %d", len(key), s.version(), want)
		}
	}
	forgotten := strings.Repeat("f", 100)
	k.Add([]byte(forgotten), math.MinInt64)
	data, err := s.encode()
	must(t, err)
	read, err := decode(data)
	must(t, err)
	var got []string
	for e := range read.Kernels[0].Live(0) {
		got = append(got, string(read.Kernels[0].Key(e)))
	}
	body := bodyOf(t, data)
	if !slices.Equal(got, keys) || bytes.Contains(body, []byte(forgotten)) || binary.LittleEndian.Uint32(data[len(magic):]) != 4 {
		t.Errorf("read %q from %q", got, body)
	}

	for _, fromEnd := range []int{1, 256} { // a byte of the last key, and its length
		changed := slices.Clone(body)
		changed[len(changed)-fromEnd]--
		data, err := seal(longKeyVersion, func(w io.Writer) error { _, err := w.Write(changed); return err })
		must(t, err)
		if _, err := decode(data); !errors.Is(err, ErrCorrupt) {
			t.Errorf("a change %d bytes from the end gave %v", fromEnd, err)
		}
	}
}
