package egress

import (
	"encoding/json"
	"slices"

	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/inflight"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// savedRequest is the stored form of a request that has more records to come from another stage.
type savedRequest struct {
	Address []byte              `json:"address"`
	Path    uint64              `json:"path"`
	Seen    uint32              `json:"seen"`
	Failure *deadletter.Failure `json:"failure,omitempty"`

	Sent uint32    `json:"sent,omitempty"`
	Link string    `json:"link,omitempty"` // its topic
	Key  []byte    `json:"key,omitempty"`
	Now  ring.Time `json:"now,omitempty"`

	Topic    string              `json:"topic,omitempty"` // of the answer, once that has a result
	Format   string              `json:"format,omitempty"`
	IsBatch  bool                `json:"is_batch,omitempty"`
	Results  int                 `json:"results,omitempty"` // in Payload, if that is a batch
	Payload  []byte              `json:"payload,omitempty"`
	Cause    uint64              `json:"cause,omitempty"`
	Held     uint64              `json:"held,omitempty"`
	TooLarge *deadletter.Failure `json:"too_large,omitempty"`
}

// SaveRequests returns the open requests, or nil if there are none, so that the partition's next executor
// or owner can answer them whole. No origin may be in flight.
func (e *Egress) SaveRequests() json.RawMessage {
	if len(e.requests.open) == 0 {
		return nil
	}
	var all []savedRequest
	for _, r := range e.requests.open {
		s := savedRequest{Address: []byte(r.Address), Path: r.Path, Seen: r.seen, Failure: r.failure, Cause: r.cause, Held: r.held, TooLarge: r.tooLarge}
		if r.sent > 0 {
			s.Sent, s.Link, s.Key, s.Now = r.sent, r.lastLink.Topic, r.lastKey, r.lastNow
		}
		if r.to != nil {
			if s.Topic, s.Format, s.IsBatch, s.Payload = r.to.Topic, r.to.Format.String(), r.isBatch, r.payload; r.isBatch {
				s.Payload, s.Results = r.batch.Joined(), r.batch.Len()
			}
		}
		all = append(all, s)
	}
	e.requests.savedAt = new(e.next)
	saved, _ := json.Marshal(all) // nothing in it can fail to encode
	return saved
}

// RestoreRequests undoes SaveRequests, before Run. It passes over a request whose link or reply topic
// has changed, which is then answered with an error.
func (e *Egress) RestoreRequests(saved json.RawMessage) {
	var all []savedRequest
	if json.Unmarshal(saved, &all) != nil {
		return
	}
	for _, s := range all[:min(len(all), maxOpenRequests)] {
		if r := e.restoreRequest(&s); r != nil {
			e.requests.open = append(e.requests.open, r)
		}
	}
}

func (e *Egress) restoreRequest(s *savedRequest) *request {
	r := &request{failure: s.Failure, seen: s.Seen, sent: s.Sent, lastNow: s.Now}
	r.RequestID = inflight.RequestID{Address: string(s.Address), Path: s.Path}
	if s.Sent > 0 {
		i := slices.IndexFunc(e.Stage.LinksOut, func(l *plan.Link) bool { return l.Requests && l.Topic == s.Link })
		if i < 0 || len(s.Key) > ring.MaxKey {
			return nil
		}
		r.lastLink, r.lastKey = e.Stage.LinksOut[i], s.Key
	}
	if s.Topic == "" {
		return r
	}
	for _, routes := range e.routes {
		i := slices.IndexFunc(routes, func(to route) bool { return to.Reply && to.Topic == s.Topic && to.Format.String() == s.Format })
		if i < 0 {
			continue
		}
		r.answer = answer{to: &routes[i], isBatch: s.IsBatch, payload: s.Payload, cause: s.Cause, tooLarge: s.TooLarge, held: s.Held, heldEarlier: s.Held}
		if s.IsBatch {
			r.batch, r.format = codec.NewBatch(r.to.Format), r.to.Format
			r.batch.SetJoined(s.Payload, s.Results)
		}
		return r
	}
	return nil
}
