package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/micro"
)

// VerbTap takes a [TapRequest]. A client repeats it, and each worker answers with the records that it has gathered since.
// So a worker sends only responses, and only as fast as they are asked for.
const VerbTap Verb = "tap"

// TapTimeout is how long a worker keeps a tap that nobody asks for.
const TapTimeout = 5 * time.Second

const (
	maxTapBatchBytes = 512 << 10
	maxTapIDBytes    = 64
)

// TapRequest starts a tap, or takes its records.
type TapRequest struct {
	ID    string  `json:"id"` // the client's choice, and the same in each request
	Topic string  `json:"topic"`
	Key   *[]byte `json:"key_base64,omitempty"` // nil for all keys

	Hold bool `json:"hold,omitempty"` // only keep the tap: the client has no room for records
	End  bool `json:"end,omitempty"`
}

// TapBatch is a worker's answer to a [TapRequest]. Its counts are since Began, so they also show a response that was lost.
type TapBatch struct {
	Began time.Time `json:"began"`
	Ready bool      `json:"ready"` // all the partitions that ran here when it began have been tapped
	Ended bool      `json:"ended,omitempty"`
	Peers []string  `json:"peers,omitempty"` // as in [Status], until it is ready

	Lines   []byte `json:"lines_base64,omitempty"` // a record on each, as package tap writes them
	Sent    uint64 `json:"sent"`                   // with those in Lines
	Dropped uint64 `json:"dropped"`

	IsFirst bool `json:"-"`
}

// serveTap answers in the endpoint's own goroutine, so that batches leave in order. It logs only the request that starts a tap.
func (s *server) serveTap(request micro.Request) {
	s.handling.RLock()
	defer s.handling.RUnlock()
	if request.Reply() == "" || s.life.Err() != nil {
		return
	}
	if err := VerbTap.checkReplySubject(s.Pipeline, request.Reply()); err != nil {
		s.respond(request.Reply(), Response{}, "400", err)
		return
	}
	var r TapRequest
	decoder := json.NewDecoder(bytes.NewReader(request.Data()))
	decoder.DisallowUnknownFields() // a misspelt key would show all keys
	err := decoder.Decode(&r)
	if err == nil && (r.ID == "" || len(r.ID) > maxTapIDBytes) {
		err = fmt.Errorf("its id must have 1 to %d bytes", maxTapIDBytes)
	}
	if err != nil {
		s.respond(request.Reply(), Response{}, "400", fmt.Errorf(`a request is one JSON object, such as {"id": "mine", "topic": "means"}: %w`, err))
		return
	}
	batch, err := s.Tap(r, min(int(s.conn.MaxPayload()/2), maxTapBatchBytes)) // base64 makes it a third longer
	if batch != nil && batch.IsFirst {
		logOrder(s.Log.With("topic", r.Topic), VerbTap, Request{}, request)
	}
	if batch != nil || err != nil {
		s.respond(request.Reply(), Response{Tap: batch}, "500", err)
	}
}

// errNoTap is for workers that answer other verbs.
var errNoTap = errors.New("the workers are of a release that has no tap, or may not subscribe to its subject")
