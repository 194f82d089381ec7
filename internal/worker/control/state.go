package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
)

// A snapshot is sent in parts of at most maxPartBytes, beside which a response takes up to stateOverhead.
const (
	maxPartBytes  = 48 << 10
	minPartBytes  = 64
	stateOverhead = 512
)

// KeyState is an answer to a request for state. Every worker says where the key is. The one that runs that partition
// then sends the state, in as many answers as max_payload requires.
type KeyState struct {
	Durable   bool   `json:"durable,omitempty"` // the state is to be read from the log, and no other field is set
	Stage     string `json:"stage,omitempty"`
	Partition int    `json:"partition"`
	Owner     string `json:"owner,omitempty"`   // if the worker knows it
	Mode      Mode   `json:"state,omitempty"`   // of the partition, from its owner
	Reading   bool   `json:"reading,omitempty"` // more answers follow

	ReadAt   time.Time `json:"read_at,omitzero"`
	Time     time.Time `json:"time,omitzero"`  // the partition's event time, if it has one
	Held     int       `json:"held,omitempty"` // records, for sorting
	Offset   int       `json:"offset,omitempty"`
	Snapshot []byte    `json:"snapshot,omitempty"` // the part from Offset on
}

// Reply lets a handler send responses ahead of the one that it returns.
type Reply struct {
	conn            *nats.Conn
	subject, worker string
}

// Send publishes one response.
func (r Reply) Send(response Response) error {
	response.Worker = r.worker
	payload, err := json.Marshal(response)
	if err != nil {
		return err
	}
	return r.conn.Publish(r.subject, payload)
}

// SendState sends all but the last part of a snapshot, and returns the response that has that one.
func (r Reply) SendState(state KeyState, snapshot []byte) (Response, error) {
	room := int(r.conn.MaxPayload()) - stateOverhead - 2*len(r.worker)
	size := max(min(room/4*3, maxPartBytes), minPartBytes) // in base64, 3 bytes take 4
	for ; len(snapshot)-state.Offset > size; state.Offset += size {
		state.Snapshot = snapshot[state.Offset:][:size]
		if err := r.Send(Response{State: &state}); err != nil {
			return Response{}, err
		}
	}
	state.Snapshot, state.Reading = snapshot[state.Offset:], false
	return Response{State: &state}, nil
}

// ErrNoLiveState says that no worker offers live state: none runs, or they run a durable pipeline.
var ErrNoLiveState = errors.New("no worker offers live state")

// UnansweredError says that workers run, and why the key's partition has not answered.
type UnansweredError struct{ cause string }

func (e UnansweredError) Error() string { return e.cause }

// ReadState returns a key's state, with its whole snapshot, as soon as the partition's owner has sent it.
func ReadState(ctx context.Context, conn *bus.Conn, pipeline string, request Request) (KeyState, error) {
	began := time.Now()
	c := stateCollector{due: began.Add(responseTimeout), limit: request.limit()}
	err := (&Membership{conn: conn, pipeline: pipeline}).request(ctx, VerbState, request, responseTimeout, c.take)
	at := fmt.Sprintf("%s/%d", c.state.Stage, c.state.Partition)
	switch s := c.state; {
	case err != nil || c.err != nil:
		return s, errors.Join(err, c.err)
	case s.Durable || s.Stage == "" && time.Since(began) < responseTimeout: // the latter is the server's "no responders"
		return s, ErrNoLiveState
	case s.Stage == "":
		return s, UnansweredError{fmt.Sprintf("no worker of the pipeline %s has answered within %s", pipeline, responseTimeout)}
	case s.Reading:
		return s, UnansweredError{fmt.Sprintf("%s runs on %s, which has stopped answering", at, s.Owner)}
	case s.Snapshot != nil:
		return s, nil
	case s.Mode != "":
		return s, UnansweredError{fmt.Sprintf("%s is %s", at, s.Mode)}
	case s.Owner != "":
		return s, UnansweredError{fmt.Sprintf("%s is leased to %s, which does not answer", at, s.Owner)}
	}
	return c.state, UnansweredError{at + " has no owner that answers"}
}

// stateCollector puts the answers to one request together.
type stateCollector struct {
	state    KeyState
	snapshot []byte
	reader   string // the worker that sends the state; from then on, the others do not count
	err      error
	due      time.Time
	limit    time.Duration // of the reader
}

// take returns how long to wait for the next answer.
func (c *stateCollector) take(r Response) time.Duration {
	switch {
	case c.reader != "" && r.Worker != c.reader:
		return time.Until(c.due)
	case strings.HasPrefix(r.Error, errReplySubject.Error()): // a service import has replaced the subject
		c.err = fmt.Errorf("%w: only the workers' own account may read live state", nats.ErrPermissionViolation)
		return 0
	case r.State == nil:
		c.err = errors.New(r.Error)
		return 0
	case r.State.Offset != len(c.state.Snapshot):
		c.err = fmt.Errorf("a part of the answer of %s/%d was lost; try again", c.state.Stage, c.state.Partition)
		return 0
	}
	c.snapshot = append(c.snapshot, r.State.Snapshot...)
	c.state = *r.State
	c.state.Snapshot = c.snapshot
	switch {
	case c.state.Reading && c.reader == "":
		c.reader, c.due = r.Worker, time.Now().Add(c.limit+responseTimeout)
	case !c.state.Reading && (c.state.Durable || c.state.Mode != ""):
		return 0
	}
	return time.Until(c.due)
}
