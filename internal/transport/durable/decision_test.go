package durable

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

func TestTheDecisionAfterAFailedWrite(t *testing.T) {
	var (
		unanswered  = context.DeadlineExceeded
		guardFailed = &jetstream.APIError{ErrorCode: jetstream.JSErrCodeStreamWrongLastSequence}
		inFlight    = &jetstream.APIError{ErrorCode: jsapi.CodeWriteInFlight}
		full        = &jetstream.APIError{ErrorCode: jsapi.CodeStoreFailed, Description: "maximum bytes exceeded"}
		diskFailed  = &jetstream.APIError{ErrorCode: jsapi.CodeStoreFailed, Description: "input/output error"}
	)
	const confirmed, tooLong = jsapi.ConfirmFor + time.Nanosecond, refusalTimeout + time.Nanosecond
	for name, c := range map[string]struct {
		failed failedWrite
		want   decision
	}{
		"the answer was lost":              {failedWrite{err: unanswered, expectedSeq: 5, latestSeq: 9, sameData: true}, alreadyStored},
		"an earlier try got through":       {failedWrite{err: guardFailed, expectedSeq: 5, latestSeq: 9, sameData: true}, alreadyStored},
		"a first commit got through":       {failedWrite{err: unanswered, latestSeq: 9, sameData: true}, alreadyStored},
		"several commits got through":      {failedWrite{err: guardFailed, guards: 3, expectedSeq: 5, latestSeq: 9, sameData: true}, alreadyStored},
		"the commit before is the same":    {failedWrite{err: unanswered, expectedSeq: 5, latestSeq: 5, sameData: true}, resend},
		"the subject was purged":           {failedWrite{err: guardFailed, expectedSeq: 5}, guardGone},
		"it was purged in an outage":       {failedWrite{err: unanswered, expectedSeq: 5}, guardGone},
		"an older commit, for a while":     {failedWrite{err: guardFailed, refusedFor: jsapi.ConfirmFor, expectedSeq: 5, latestSeq: 3}, resend},
		"an older commit, confirmed":       {failedWrite{err: guardFailed, refusedFor: confirmed, expectedSeq: 5, latestSeq: 3}, guardGone},
		"an older commit, another refusal": {failedWrite{err: diskFailed, refusedFor: confirmed, expectedSeq: 5, latestSeq: 3}, resend},
		"another owner was first":          {failedWrite{err: guardFailed, guards: 1, expectedSeq: 5, latestSeq: 9}, superseded},
		"it was first in an outage":        {failedWrite{err: unanswered, expectedSeq: 5, latestSeq: 9}, superseded},
		"it made the first commit":         {failedWrite{err: guardFailed, latestSeq: 9}, superseded},
		"it was first on a full stream":    {failedWrite{err: full, expectedSeq: 5, latestSeq: 9}, superseded},
		"another subject's guard failed":   {failedWrite{err: guardFailed, guards: 2, expectedSeq: 5, latestSeq: 5}, superseded},
		"several guards, and no answer":    {failedWrite{err: unanswered, guards: 2, expectedSeq: 5, latestSeq: 5}, resend},
		"the only guard failed wrongly":    {failedWrite{err: guardFailed, guards: 1, expectedSeq: 5, latestSeq: 5}, resend},
		"another write is in flight":       {failedWrite{err: inFlight, guards: 2, expectedSeq: 5, latestSeq: 5}, resend},
		"a first commit did not arrive":    {failedWrite{err: unanswered}, resend},
		"the stream is full":               {failedWrite{err: full, expectedSeq: 5, latestSeq: 5}, makeRoom},
		"the stream stays full":            {failedWrite{err: full, refusedFor: tooLong, expectedSeq: 5, latestSeq: 5}, makeRoom},
		"a refusal, for a while":           {failedWrite{err: diskFailed, refusedFor: refusalTimeout, expectedSeq: 5, latestSeq: 5}, resend},
		"a refusal, for too long":          {failedWrite{err: diskFailed, refusedFor: tooLong, expectedSeq: 5, latestSeq: 5}, giveUp},
	} {
		if got := c.failed.decide(); got != c.want {
			t.Errorf("%s: got decision %d, want %d", name, got, c.want)
		}
	}
}

func TestOnlyALastingErrorOfJetStreamIsARefusal(t *testing.T) {
	for err, want := range map[error]bool{
		&jetstream.APIError{ErrorCode: jsapi.CodeBatchIncomplete}: true,
		&jetstream.APIError{ErrorCode: jsapi.CodeUnavailable}:     false,
		context.DeadlineExceeded:                                  false,
		errors.New("the answer is not the stream's"):              false,
	} {
		if isRefusal(err) != want {
			t.Errorf("isRefusal(%v) is not %t", err, want)
		}
	}
}
