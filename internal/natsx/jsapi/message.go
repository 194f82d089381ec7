package jsapi

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
)

// Query selects one stored message: the last that matches a filter, or the first from a sequence on. With no filter, it is the one at that sequence.
type Query struct {
	LastOn string `json:"last_by_subj,omitempty"`
	NextOn string `json:"next_by_subj,omitempty"`
	From   uint64 `json:"seq,omitempty"`
}

// StoredMessage is the answer to a [Query].
type StoredMessage struct {
	Subject  string    `json:"subject"`
	Sequence uint64    `json:"seq"`
	Time     time.Time `json:"time"`
	Header   []byte    `json:"hdrs"` // as on the wire
	Data     []byte    `json:"data"`
}

// GetMessage asks a stream's leader for one message, once. If none matches, the error is [jetstream.ErrMsgNotFound].
// The reply may be large, so it waits for room under [bus.Conn.RequestLarge], and only then does the timeout start.
func GetMessage(ctx context.Context, conn *bus.Conn, stream string, q Query, timeout time.Duration) (*StoredMessage, error) {
	request, _ := json.Marshal(q) // nothing in it can fail to encode
	reply, err := conn.RequestLarge(ctx, conn.JetStreamSubject("STREAM.MSG.GET."+stream), request, timeout)
	if err != nil {
		return nil, err
	}
	var answer struct {
		Message *StoredMessage      `json:"message"`
		Error   *jetstream.APIError `json:"error"`
	}
	switch err := json.Unmarshal(reply.Data, &answer); {
	case answer.Error != nil:
		return nil, answer.Error
	case err != nil || answer.Message == nil:
		return nil, fmt.Errorf("an answer of %d bytes is not a stored message", len(reply.Data))
	}
	return answer.Message, nil
}
