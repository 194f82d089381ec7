// Package saved keeps what a core pipeline had at its last clean stop: each partition's state, how far it had read
// each stream, and any input that its drain had no time for.
//
// Snapshots lie in the object store RING_P, as a durable pipeline's do. Beside them lies one record for the whole pipeline,
// which names each partition's snapshot, stream positions and owner. Every change to it is a compare-and-set, so
//
//   - a partition's state and its positions change together, and an upgrade or a rewrite takes effect whole;
//   - once a worker has claimed a partition, no earlier owner can save it.
//
// A snapshot is stored before the record names it, and removed only once the record no longer does.
// If the object store or the record is removed under a running owner, that owner creates it again, and claims its partition anew.
//
// The object store belongs to one mode at a time. While it has a durable pipeline's manifest the record means nothing, and
// package durable seals the record before it writes that manifest. So neither mode can go on from a point that the other has passed.
package saved
