package shm

import (
	"crypto/sha256"
	"unsafe"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// A slot and an entry have a ring.Text for their key. A long key is one that does not fit there, so they hold
// LongKeyMark in place of the length, then its digest, then zeros. Kernels compare and copy that like any key.
// It depends only on the key, so a replay and another backend give each key the same entry.

// KeyField is the bytes of a slot's or an entry's key.
type KeyField [1 + ring.MaxText]byte

// FieldOf returns the bytes of a key in place.
func FieldOf(key *ring.Text) *KeyField { return (*KeyField)(unsafe.Pointer(key)) }

// KeyDigest is the SHA-256 of a long key, so that no sender can make two keys share a state.
type KeyDigest [sha256.Size]byte

// Set stores a key of at most [ring.MaxKey] bytes.
func (f *KeyField) Set(key []byte) {
	if *f = (KeyField{}); len(key) <= ring.MaxText {
		f[0] = byte(copy(f[1:], key))
		return
	}
	f[0], *(*KeyDigest)(f[1:]) = LongKeyMark, sha256.Sum256(key)
}

// IsLong reports whether f holds a digest.
func (f *KeyField) IsLong() bool { return f[0] == LongKeyMark }

// Digest returns the digest in a field that has one.
func (f *KeyField) Digest() KeyDigest { return KeyDigest(f[1:]) }

// Short returns the key in a field that has no digest, in place.
func (f *KeyField) Short() []byte { return f[1:][:min(f[0], ring.MaxText)] }

// LongKeys holds the long keys of some slots or entries. Their bytes never change.
type LongKeys map[KeyDigest][]byte

// Key returns the key that a field stands for, or nil if that is long and not in l.
func (l LongKeys) Key(f *KeyField) []byte {
	if f.IsLong() {
		return l[f.Digest()]
	}
	return f.Short()
}
