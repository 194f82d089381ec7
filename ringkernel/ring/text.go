package ring

// MaxText is the most bytes that a [Text] holds.
const MaxText = 63

// MaxKey is the most bytes that a message's key has. A kernel can read only one that fits in a [Text].
const MaxKey = 255

// Text is a string of up to 63 bytes with a fixed size. Compare it with ==.
type Text struct {
	_      [0]uint64 // aligned, so that devices copy and compare it by words
	length uint8
	bytes  [MaxText]byte // zero from length on, or == would be wrong
}

// TextOf returns s as a Text. In a kernel s must be a constant, and lint checks
// its length; elsewhere TextOf panics if s is longer than [MaxText] bytes.
func TextOf(s string) Text {
	if len(s) > MaxText {
		panic("ring: a Text holds at most 63 bytes")
	}
	t := Text{length: uint8(len(s))}
	copy(t.bytes[:], s)
	return t
}

// Len returns the number of bytes in t.
func (t Text) Len() int { return int(t.length) }

// At returns byte i of t. An index outside it fails the message.
func (t Text) At(i int) byte { return t.bytes[:t.length][i] }

// String returns t as a Go string. Kernels have no strings, so they cannot call it.
func (t Text) String() string { return string(t.bytes[:t.length]) }
