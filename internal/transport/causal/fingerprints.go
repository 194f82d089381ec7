package causal

import "sync/atomic"

// Fingerprints lets endpoints change their fingerprint while they run, though not all at the same moment. The versions must
// agree on links and their records. Any number of endpoints may share one, and one goroutine changes it.
type Fingerprints struct{ previous, own, next atomic.Uint64 }

// Expect has the endpoints take messages with a fingerprint that peers are about to change to.
func (f *Fingerprints) Expect(next uint64) { f.next.Store(next) }

// Set has the endpoints send a fingerprint. They still take the one before, for the messages that are on their way.
func (f *Fingerprints) Set(own uint64) {
	f.previous.Store(f.own.Load())
	f.own.Store(own)
}

// fingerprint returns the one that the endpoint sends.
func (c *Config) fingerprint() uint64 {
	if c.Fingerprints != nil {
		return c.Fingerprints.own.Load()
	}
	return c.Fingerprint
}

// takes reads in the opposite order to that in which a fingerprint moves, so it misses none.
func (c *Config) takes(fingerprint uint64) bool {
	if f := c.Fingerprints; f != nil {
		return fingerprint != 0 && (fingerprint == f.next.Load() || fingerprint == f.own.Load() || fingerprint == f.previous.Load())
	}
	return fingerprint == c.Fingerprint
}
