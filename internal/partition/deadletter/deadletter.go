// Package deadletter says why a record failed, and builds the message that carries it to the dead-letter subject.
// That message always fits the server's max_payload, and its headers are single lines of valid UTF-8 whatever the input was.
package deadletter

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/header"
)

// The headers of a dead letter: why it failed, and the subject that it came on.
const (
	HeaderError   = "Ring-Error"
	HeaderSubject = "Ring-Subject"
)

// MaxReasonBytes bounds the value of HeaderError.
const MaxReasonBytes = 1024

// The codes of failures that are neither a codec's nor a kernel's.
const (
	BadKey         = "bad_key"
	BadStamp       = "bad_stamp"
	BadHops        = "bad_hops"
	BadEncoding    = "bad_encoding"
	ClockDrift     = "clock_drift"
	WrongPartition = "wrong_partition"
	BadSubject     = "bad_subject"
	TooLarge       = "too_large"
	Late           = "late"
	FutureTime     = "future_time"
	BadTime        = "bad_time"
	BadRequest     = "bad_request"
	BadFrame       = "bad_frame"
	HopLimit       = "hop_limit"
	FeedbackFull   = "feedback_full"
	Undelivered    = "undelivered"
	ManyFailures   = "too_many_failures"
	ExecutorFailed = "executor_failed"
)

// Failure is why a record becomes a dead letter.
type Failure struct {
	Code, Cause string
	Redacted    string // what may be said of Cause in the log and on the status page; it has nothing from a payload or a header
	Status      string // for a reply, as in HTTP
	Others      int    // further failures of the same record

	// Where these failures happened, with a name for each. Both are empty if the record reached no kernel.
	Kernels, Topics []string
}

// Add notes a further failure of the same record.
func (f *Failure) Add(other *Failure) {
	f.Others++
	f.Kernels, f.Topics = append(f.Kernels, other.Kernels...), append(f.Topics, other.Topics...)
}

// BadInput returns a failure that the sender of the record can mend.
func BadInput(code, cause string) *Failure { return &Failure{Code: code, Cause: cause, Status: "400"} }

// Internal returns a failure of the pipeline.
func Internal(code, cause string) *Failure { return &Failure{Code: code, Cause: cause, Status: "500"} }

// InField notes the field that is at fault, if one is, and returns f.
func (f *Failure) InField(name string) *Failure {
	if name != "" {
		f.Redacted = "field " + strconv.Quote(name)
	}
	return f
}

// Unredacted notes that the cause has nothing from a payload or a header, and returns f.
func (f *Failure) Unredacted() *Failure {
	f.Redacted = f.Cause
	return f
}

// At returns a copy that names the output where it happened.
func (f Failure) At(topic string) *Failure {
	f.Cause, f.Topics = "topic "+topic+": "+f.Cause, []string{topic}
	f.Redacted = join("topic "+topic, f.Redacted)
	return &f
}

// String is the reason in full, which may quote the record. It is for dead letters and replies.
func (f *Failure) String() string { return f.reason(f.Cause) }

// RedactedReason is the reason with no value from the record.
func (f *Failure) RedactedReason() string { return f.reason(f.Redacted) }

func (f *Failure) reason(cause string) string {
	if f.Others > 0 {
		return fmt.Sprintf("%s (and %d more)", join(f.Code, cause), f.Others)
	}
	return join(f.Code, cause)
}

func join(head, detail string) string {
	if detail == "" {
		return head
	}
	return head + ": " + detail
}

// Message returns a dead letter of at most limit bytes, if the names of its headers and a few words fit in that.
func Message(reason, subject string, record []byte, limit int) (nats.Header, []byte) {
	room := limit - header.Bytes(HeaderError, HeaderSubject)
	reason, subject = CleanLine(reason, MaxReasonBytes), CleanLine(subject, room)
	if len(reason)+len(subject)+len(record) > room {
		note := fmt.Sprintf(" (cut to fit max_payload; the record had %d bytes)", len(record))
		room -= len(note)
		subject = CleanLine(subject, room/2)
		reason = CleanLine(reason, room-len(subject))
		record = record[:min(len(record), max(room-len(subject)-len(reason), 0))]
		reason += note
	}
	return nats.Header{HeaderError: {reason}, HeaderSubject: {subject}}, record
}

// EncodedMessage is [Message] for a record that may still be packed. The letter then says how, so that it can be sent in again.
func EncodedMessage(reason, subject string, record []byte, encoding string, limit int) (nats.Header, []byte) {
	if encoding == "" {
		return Message(reason, subject, record, limit)
	}
	const maxEncodingBytes = 40
	encoding = CleanLine(encoding, maxEncodingBytes)
	h, record := Message(reason, subject, record, limit-(header.Bytes(header.ContentEncoding)-header.BlockBytes)-len(encoding))
	h.Set(header.ContentEncoding, encoding)
	return h, record
}

// CleanLine returns text as one line of valid UTF-8 with no control characters, of at most limit bytes.
func CleanLine(text string, limit int) string {
	text = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || r == '\u2028' || r == '\u2029' {
			return ' '
		}
		return r
	}, text)
	if len(text) <= limit {
		return text
	}
	const ellipsis = "..."
	if limit < len(ellipsis) {
		return ""
	}
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}
