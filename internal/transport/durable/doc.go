// Package durable keeps a pipeline's log in JetStream, so that each input changes state once and its results are stored once.
//
// One stream holds inputs, frames between stages, results and commits, so its order is a causal order. A partition is a
// deterministic function of its entries in that log. Its results reach the stream only in atomic batches that end
// in a [Commit]. Each commit has a guard: the server takes the batch only if the commit before is still the latest on its subject.
//
// That guard is all the fencing there is. A new owner commits a higher epoch, after which nothing of the old one can be
// stored. A batch whose answer was lost is sent again under the same guard, so at most one copy is. Leases only say who should try.
//
// A commit names the partition's snapshot and its base, the sequence that the snapshot reflects. Recovery restores that,
// and replays from the base up to the commit's position without publishing. The stream is trimmed only below every base,
// so a stream that starts above one has lost something, and that halts the pipeline.
//
//	ring.P.log.commit.STAGE.N     a Commit, as JSON
//	ring.P.log.frame.STAGE.N      records from other stages, as package causal stores them
//	ring.P.log.tick.STAGE.N       a tick, which tells the partition the time
//	ring.P.log.watermark.STAGE.N  the partition's watermark in Unix nanoseconds, a space, and its stage's number of partitions
//	ring.P.log.wanted.STAGE       the watermark that a later stage asks for, in Unix nanoseconds
//	ring.P.log.seen.STAGE         a transport.Announcement, as JSON
//	ring.P.log.input.TOPIC.>      copies from a user's stream, with the time that it stored each in the header Ring-Stored
//	ring.P.log.input.TOPIC:lookup.>  the same for a topic's lookups, with the place of each in the header Ring-Place; one with Ring-Cut has them loaded again
//	ring.P.log.import.TOPIC       an importCommit, which says how far those have got
//	ring.P.log.request.>          what an Intake has taken, with where its answer goes in the header Ring-Reply-To
//	ring.P.log.answer.BUCKET      the answer to a request that has a Nats-Msg-Id, with the request's ID in the header Ring-Request
//
// Snapshots lie in the object store RING_P. Its metadata holds the manifest, which says
// what the stream must hold, and so lies outside it. Later releases must read all of these.
//
// The stream would answer a request itself, so a worker's [Intake] takes the inputs that lead to a reply, and appends them.
// A partition sends an answer once the batch with its request's results is stored. The stream refuses a retry by its
// Nats-Msg-Id, and the intake then finds the answer that the batch holds.
//
// A worker opens one [Store], and a command an [Admin]. Both only put together these parts:
//
//	provisioner     creates and configures the stream and the object store
//	upgrader        fits the stored commits to a new plan; cutover decides where a changed stage goes on
//	logReader       looks up messages, commits and the manifest
//	batchWriter     stores guarded batches; failedWrite.decide says what follows a failure
//	snapshot.Store  saves and loads snapshots
//	lossDetector    checks that the stream still holds what a partition needs
//	lossNamer       finds the ID by which an operator accepts a loss
//	replayChecker   refuses a replay that might compute other results than the stored ones
//	trimmer         purges old messages that no consumer holds, and closes a full stream to inputs
//	imports         copies users' streams into the log
//
// For each partition, a claimer commits the new epoch, and a [Journal] then puts together these:
//
//	logSource       is its transport.Source: it makes deliveries of what an entryReader reads
//	commitTracker   is its transport.Sink: it cuts results into pieces, which a committer groups into batches
//	logRecovery     is its transport.Recovery; it also finds a record that crashes the executor
//	checkpointer    takes its snapshots
//	tickWriter      stores the time, and asks for watermarks, when timeRequests finds that due
//	senderPacer     pauses it while it is far ahead of the other time sources of a later stage
package durable
