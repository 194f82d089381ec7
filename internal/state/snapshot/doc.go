// Package snapshot saves and loads the state of a partition's kernels.
//
//	running:  Checkpoint ── Capture ──► Snapshot ── Store.Save ──► Ref
//	starting: Checkpoint ◄─ Restore ─── Snapshot ◄─ Store.Load ─── Ref
//
// Every later release reads the format. A stored snapshot never changes, and is reported as lost only if that is certain.
// Restore migrates the state to code that has changed since, and refuses if that would lose any of it.
//
// # Format
//
// Numbers are little-endian.
//
//	8 bytes   "RINGSNAP"
//	uint32    the version, 1 to 4; it decides all that follows
//	...       the body, as an S2 stream, which has a CRC-32C for each block
//	uint32    the CRC-32C of all the bytes before it
//
// The body is:
//
//	uint32    the length of the header
//	...       the header, one JSON object
//	...       for each of the header's kernels, its entries, its free list, its long keys and then the rows of each of its lookups
//	...       from version 2, the watermarks and then the held records
//
// The header holds the integers now (Unix nanoseconds), clock and tick_stamp, and the array kernels.
// A kernel has a name, a layout unless it is stateless, max_keys, ttl (nanoseconds, 0 for none),
// the counts entries and free, and stamp, limit, next_sweep and forgot as in [executor.KernelState].
//
// A layout has a kind and a size in bytes. The kind is bool, int8 to int64, uint8 to uint64, float32,
// float64, ring.Text, ring.Time, ring.Duration, array or struct. An array also has len and elem, a layout.
// A struct has fields, each with its Go name, its offset and its layout, in rising order of offset.
//
// An entry is a key (a ring.Text: one byte of length, up to 63 bytes, then zeros), the int64 time from
// which the key is dead, and the state, padded to a multiple of 8 bytes. A free list is a uint32 for
// each of the entries that new keys get next, ascending.
//
// Only a snapshot with a key of more than 63 bytes has version 4. An entry has the byte 255, the key's SHA-256 and zeros in its place.
// A kernel then has long_key_bytes: a byte of length and the key, for each such entry that is not forgotten.
//
// In any version, the header may hold requests: see [Checkpoint]. A release that ignores them loses only their answers.
//
// A snapshot with lookups has at least version 3. Its header holds [Loaded], and a kernel the array lookups. Each is a [Lookup]
// with its number of rows, row_bytes and the bytes of them all. A row is a byte with the length of its key, the key and its value.
//
// A snapshot with a [Sorter] has at least version 2. From that version, the header also holds watermark_bytes and held, the number of records.
// Those lie in blocks, each a uint32 length and then whole records. There, numbers are varints as in package
// encoding/binary, and bytes and strings follow their lengths. A record has these fields of [Held]:
//
//	its envelope: 1 for the last one written, 2 for the one before and so on, or 0 and then a new one
//	Time, Arrival, At and Bytes, each signed, as its difference from the previous record's
//	4 × Hops + 2 × Batched + Whole
//	Link, Key and Data
//
// An envelope is Topic, Subject, Reply, Wiring, Baggage and the number of names in Header, each with its number of values and those.
package snapshot
