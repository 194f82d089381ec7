// Package causal carries records between the partitions of a pipeline's stages, in causal order.
//
// It does no I/O, starts no goroutine and reads no time but that of the clock that it is given.
// A partition has one [Endpoint] and one inbox, to which its peers send all that is meant for it.
// A channel joins one sending partition to one receiving partition. Three kinds of message travel on it:
// a frame carries records, a heartbeat is a frame with none, and a grant goes back to give the sender credit.
//
// # Driving an endpoint
//
// A receive loop, which must never wait for the ingress or the egress. That is what keeps
// a slow or blocked partition from looking silent, and a diamond from deadlocking.
//
//	subscribe to the inbox; e.Open()
//	for { select { case payload := <-inbox: e.Receive(payload); case <-every e.Period(): e.Tick() } }
//
// The ingress. It may push records from outside subjects at any point in between.
//
//	for !e.Ended() {
//		frame, ok := e.Next()
//		if !ok { <-e.Readable(); continue }
//		for frame.Next(&record) { if frame.Late { dead letter } else { push under frame.Stamp } }
//	}
//
// The egress. Flush only between origins, so that all copies of a record share a flush.
//
//	for each run of origins {
//		for !e.Room() { <-e.Writable() }
//		for each result, in order, and each edge that it takes { e.Add(edge, partition, stamp, &record) }
//		e.Flush()
//	}
//
// To stop without loss: call [Endpoint.Stop], and let the ingress end and the egress
// empty the executor. Then wait on Writable until [Endpoint.Delivered], call
// [Endpoint.Close], and only then end the receive loop. To stop at once, go straight to Close.
// While it waits, [Endpoint.Reclaim] gives back what is held for receivers that stay away,
// and [Endpoint.IgnoreCredit] ends the wait for those that are slow.
//
// # Why the order is causal
//
// Records are stamped when they are flushed, not when they are made. The stamp is fresh from a clock
// that has followed every frame received, so it exceeds that of every frame that caused them.
// A flush is a prefix of the egress's order, so nothing that it leaves behind is a cause of what it holds.
//
// Every frame promises that no lower stamp will follow on its channel. A heartbeat bears the stamp
// of the first frame that waits for credit, or a fresh one if none waits. Records still inside the
// executor cannot break that promise, since their flush will come later. So a sender can always
// answer a request for a heartbeat by itself, whatever its own senders, its kernels and its other channels are doing.
//
// The receiver releases the lowest stamp once every channel has promised as much. Released
// stamps never go back: a frame that would take them back is flagged late instead.
//
// # Watermarks
//
// Frames and heartbeats carry the watermark of [Endpoint.Advance]: no record with an earlier time follows on that channel.
// So a frame's is no later than the records in the rest of its flush, and a heartbeat repeats the last while frames wait for credit.
// A receiver that sorts by time gets it from [Endpoint.NextProgress], once the frames before it are released.
//
// Unlike a stamp, a watermark cannot be made up on request. A grant names the one that the receiver wants,
// and the sender answers when it gets there. Until then [Endpoint.Wanted] tells its own partition to try.
//
// Such a receiver may pause a channel that is ahead in time. The merge then leaves that channel out, and
// sorting restores the order. For that reason its frames are late only if the sender was passed over.
//
// # Losses and restarts
//
// Each message states totals, never increments, so the next one makes up for a lost one. Whichever
// side has heard nothing for a period asks for an answer. Nothing is sent twice: a gap is counted.
//
// An incarnation numbers one run of a partition, and each message names those of both ends. A message that is
// meant for another incarnation only introduces its sender. So credit is given only once both ends know
// each other, and a new sender has followed its receivers' clocks before it stamps anything.
//
// A receiver that stops names a ceiling, the highest stamp that it has received. It takes what
// is at or below that from every sender, and they keep the rest for its successor. No cause
// is left to the successor whose effect was handled here.
package causal
