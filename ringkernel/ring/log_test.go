package ring

import (
	"bytes"
	"testing"
)

func TestLogCopiesItsValuesAndAllocatesNothing(t *testing.T) {
	new(Context).Log("with no backend", 1)

	fields := [][]byte{make([]byte, 2), make([]byte, 1+MaxText)}
	c, n, text := &Context{log: func(string) [][]byte { return fields }}, uint16(0x0300), TextOf("ab")
	allocations := testing.AllocsPerRun(2, func() {
		n++
		c.Log("message", n, text)
	})
	if allocations != 0 || !bytes.Equal(fields[0], []byte{3, 3}) || !bytes.HasPrefix(fields[1], []byte("\x02ab\x00")) {
		t.Errorf("got %v after %v allocations", fields, allocations)
	}
}
