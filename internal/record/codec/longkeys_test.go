package codec

import (
	"strings"
	"testing"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

func TestALongKeyInProtobuf(t *testing.T) {
	spec, key := readingAs("value"), strings.Repeat("k", ring.MaxKey)
	spec.Key = "device_id"
	if got := only[reading](t, spec, []byte(readingOf(`device_id: "`+key+`"`))); got.err != nil || got.key != key {
		t.Errorf("got the key %q, %v", got.key, got.err)
	}
	wantError[reading](t, spec, readingOf(`device_id: "k`+key+`"`), `wrong_length: field "device_id"`)
}
