package jsapi

import (
	"context"
	"errors"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Error codes of JetStream that nats.go does not name.
const (
	CodeNoPeers         jetstream.ErrorCode = 10005 // too few servers for the replicas
	CodeUnavailable     jetstream.ErrorCode = 10008
	codeNotLeader       jetstream.ErrorCode = 10009
	CodeSubjectsOverlap jetstream.ErrorCode = 10065
	CodeNotClustered    jetstream.ErrorCode = 10074
	CodeStoreFailed     jetstream.ErrorCode = 10077
	codeOffline         jetstream.ErrorCode = 10118
	CodeWriteInFlight   jetstream.ErrorCode = 10164 // another guarded write to the subject is being replicated
	CodeBatchIncomplete jetstream.ErrorCode = 10176
	codeTooManyBatches  jetstream.ErrorCode = 10210
)

// Code returns the code with which JetStream refused a request, or 0 if err is no such refusal.
func Code(err error) jetstream.ErrorCode {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode
	}
	return 0
}

// Transient reports whether err is one that an outage causes, and so goes away by itself.
func Transient(err error) bool {
	switch Code(err) {
	case CodeUnavailable, codeNotLeader, codeOffline, codeTooManyBatches:
		return true
	}
	return isAny(err, context.DeadlineExceeded, nats.ErrTimeout, nats.ErrNoResponders, nats.ErrDisconnected,
		nats.ErrReconnectBufExceeded, nats.ErrConnectionReconnecting, jetstream.ErrJetStreamNotEnabled)
}

// NotEnabled reports whether err says that the server, account or domain has no JetStream. One that is starting says so too.
func NotEnabled(err error) bool {
	return isAny(err, nats.ErrNoResponders, jetstream.ErrJetStreamNotEnabled, jetstream.ErrJetStreamNotEnabledForAccount)
}

// Conflict reports whether a compare-and-set failed because another writer was first.
func Conflict(err error) bool {
	code := Code(err)
	return code == jetstream.JSErrCodeStreamWrongLastSequence || code == CodeWriteInFlight
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
