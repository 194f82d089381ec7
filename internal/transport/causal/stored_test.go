package causal

import (
	"encoding/hex"
	"errors"
	"reflect"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

const (
	storedWiring = "0123456789abcdef"
	// Frames like this one lie in users' streams, so every later release must read it.
	storedFrame = "9401d91030313233343536373839616263646566cf0000000000000009dd00000001" + "96cd0002cd0001d30000000000000007c4016bc4020102c40103"
)

var storedRecord = Record{Link: 2, Hops: 1, Now: 7, Key: []byte("k"), Data: []byte{1, 2}, Baggage: []byte{3}}

func TestAStoredFrameKeepsItsFormat(t *testing.T) {
	var p StoredWriter
	for range 2 { // a writer is used again
		size := p.SizeWith(&storedRecord)
		p.Add(&storedRecord)
		frame := p.Seal(storedWiring, 9)
		if got := hex.EncodeToString(frame); got != storedFrame || size != len(frame) || !p.Empty() {
			t.Fatalf("the frame is %s, and was to have %d bytes", got, size)
		}
		var elements []msgpack.RawMessage
		if err := msgpack.Unmarshal(frame, &elements); err != nil || len(elements) != 4 {
			t.Errorf("a MessagePack decoder finds %d elements, and %v", len(elements), err)
		}
		var r Record
		f, err := NewStoredReader(storedWiring, map[uint16]Link{2: {RecordBytes: 2}}).Read(frame)
		if err != nil || f.Stamp != 9 || !f.Next(&r) || f.More() || !reflect.DeepEqual(r, storedRecord) {
			t.Errorf("read %+v at stamp %d, and %v", r, f.Stamp, err)
		}
	}
}

func TestAStoredFrameIsTakenWholeOrNotAtAll(t *testing.T) {
	frame, _ := hex.DecodeString(storedFrame)
	links := map[uint16]Link{2: {RecordBytes: 2}}
	for length := range frame {
		if _, err := NewStoredReader(storedWiring, links).Read(frame[:length]); !errors.Is(err, errMalformed) {
			t.Errorf("its first %d bytes give %v", length, err)
		}
	}
	if _, err := NewStoredReader("fedcba9876543210", links).Read(frame); !errors.Is(err, errMismatch) {
		t.Errorf("other wiring gives %v", err)
	}
	frame[1]++
	if _, err := NewStoredReader(storedWiring, links).Read(frame); !errors.Is(err, errVersion) {
		t.Errorf("a later version gives %v", err)
	}
}
