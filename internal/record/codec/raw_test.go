package codec

import (
	"bytes"
	"testing"
	"unsafe"
)

func TestRawDropsWhatMeansNothing(t *testing.T) {
	d := decoderOf[rich](InputSpec{Format: Raw, Views: []View{{Type: typeOf[rich]()}}})
	first, second, want := dirty[rich](), dirty[rich](), sample(new(rich))
	d.Reset(bytesOf(sample(dirty[rich]())))
	err := d.Next([][]byte{bytesOf(first), bytesOf(second)})
	if err != nil || !bytes.Equal(bytesOf(first), bytesOf(want)) || !bytes.Equal(bytesOf(second), bytesOf(want)) {
		t.Errorf("got %v and\n%x\n%x, want\n%x", err, bytesOf(first), bytesOf(second), bytesOf(want))
	}
}

func TestRawRecordsAreCheckedAndFailAlone(t *testing.T) {
	var r rich
	good := bytesOf(sample(&r))
	for _, c := range []struct {
		offset uintptr
		value  byte
		want   string
	}{
		{unsafe.Offsetof(r.On), 2, `out_of_range: field "on" is 2, but a bool is 0 or 1`},
		{unsafe.Offsetof(r.Name), 64, `wrong_length: field "name" has a length of 64, but at most 63 bytes fit`},
		{unsafe.Offsetof(r.Name) + 63, 1, `malformed: field "name" has bytes that are not zero after its length of 4`},
		{unsafe.Offsetof(r.N), 5, `wrong_length: field "samples": its count N is 5, but must be from 0 to 4`},
	} {
		bad := bytes.Clone(good)
		bad[c.offset] = c.value
		got := drain[rich](decoderOf[rich](asRaw), bytes.Join([][]byte{good, bad, good}, nil))
		if len(got) != 3 || got[0].value != r || got[2].value != r || got[1].record != string(bad) || got[1].err == nil || got[1].err.Error() != c.want {
			t.Errorf("got %+v, want %s", got, c.want)
		}
	}
	wantError[one[[2]bool]](t, asRaw, "\x01\x07", `out_of_range: field "value[1]"`)
	wantError[reading](t, asRaw, "", "malformed: the message has 0 bytes, but a raw record has 8")
	wantError[reading](t, asRaw, "123456789", "malformed: the message has 9 bytes, but a raw record has 8")
	wantValue(t, asRaw, "", struct{}{})
	wantError[struct{}](t, asRaw, "x", "malformed")
}

func TestRawKeys(t *testing.T) {
	if got := only[rich](t, InputSpec{Format: Raw, Key: "name"}, bytesOf(sample(new(rich)))); got.key != "é\"\n" {
		t.Errorf("got %+v", got)
	}
	if got := only[point](t, InputSpec{Format: Raw, Key: "x"}, bytesOf(&point{X: -5})); got.key != "-5" {
		t.Errorf("got %+v", got)
	}
}
