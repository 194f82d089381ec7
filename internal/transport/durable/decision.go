package durable

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/provision"
)

// refusalTimeout is how long the server may keep refusing a batch before that halts the pipeline.
const refusalTimeout = 20 * time.Second

// failedWrite is all that is known after one try to store a batch has returned an error.
// No error proves that the batch is not stored, since an earlier try may have got through unanswered.
type failedWrite struct {
	err        error
	refusedFor time.Duration // since the first of an unbroken run of refusals; zero after an outage
	guards     int           // how many guarded messages the batch has

	// These are about the subject of the last guarded message, which was read after the try.
	expectedSeq uint64 // what the guard named as the subject's latest message
	latestSeq   uint64 // the subject's latest message; zero if there is none
	sameData    bool   // that message has the bytes that were sent
}

// decision is what to do about a failedWrite.
type decision int

const (
	alreadyStored decision = iota // the write has succeeded, at latestSeq
	guardGone                     // the stream has lost the message that the guard names
	superseded                    // another writer was first
	makeRoom                      // trim the stream or stop its inputs, and then resend
	resend                        // send the same batch under the same guards
	giveUp                        // the server keeps refusing
)

// decide is the commit protocol's rule for a failed write. It does no I/O and reads no clock.
func (f failedWrite) decide() decision {
	code := jsapi.Code(f.err)
	guardFailed := code == jetstream.JSErrCodeStreamWrongLastSequence
	switch {
	case f.latestSeq != f.expectedSeq && f.sameData:
		return alreadyStored
	case f.latestSeq == 0 && f.expectedSeq > 0:
		return guardGone
	case f.latestSeq < f.expectedSeq && guardFailed && f.refusedFor > jsapi.ConfirmFor:
		// A deposed leader may answer with an older message, so that counts only if the guard keeps failing too.
		return guardGone
	case f.latestSeq > f.expectedSeq, f.guards > 1 && guardFailed: // in the second case, another subject's guard has failed
		return superseded
	case provision.AtMaxBytes(f.err), provision.NoStorage(f.err), code == jsapi.CodeStoreFailed && strings.Contains(f.err.Error(), "maximum messages exceeded"):
		return makeRoom
	case f.refusedFor > refusalTimeout:
		return giveUp
	}
	return resend
}

// isRefusal reports that JetStream has answered with an error, and not one that an outage causes.
func isRefusal(err error) bool { return jsapi.Code(err) != 0 && !jsapi.Transient(err) }
