// Package durable keeps a pipeline's log in JetStream, so that each input changes state once and its results are stored once.
//
// One stream holds inputs, frames between stages, results and commits, so its order is a causal order. A partition is a
// deterministic function of its entries (see [stage.Journal]). Its results reach the stream only in atomic batches that end
// in a [Commit], and the server takes a batch only if the commit before it is still the latest on its subject.
//
// That guard is all the fencing there is. A new owner commits a higher epoch, after which nothing of the old one can be
// stored. A batch whose answer was lost is sent again under the same guard, so at most one copy is. Leases only say who should try.
//
// A commit names the partition's snapshot and its base, the sequence that the snapshot reflects. Recovery restores that,
// and replays from the base in silence up to the commit's position. The stream is trimmed only below every base, so a
// stream that starts above one has lost something, and that halts the pipeline.
//
//	ring.P.log.commit.STAGE.N    a Commit, as JSON
//	ring.P.log.frame.STAGE.N     records from other stages, as package channel stores them
//	ring.P.log.tick.STAGE.N      the time in Unix nanoseconds, or empty for its own timestamp
//	ring.P.log.input.TOPIC.>     copies from a user's stream
//	ring.P.log.import.TOPIC      how far those have got
//
// Snapshots lie in the object store RING_P. Its metadata holds the manifest, which says
// what the stream must hold, and so lies outside it. Later releases must read all of these.
package durable
