package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
)

// A record is a small value that lies beside the snapshots and, unlike them, can be replaced.
// It is the metadata of an empty object, under this key, so one message holds all of it.
const recordKey = "ringbus.record"

// ReadRecord asks the store's leader for a record, once. The revision is zero if there is none.
func (s *Store) ReadRecord(ctx context.Context, name string, timeout time.Duration) (value string, revision uint64, _ error) {
	m, err := interruptible(ctx, func(ctx context.Context) (*jsapi.StoredMessage, error) {
		return jsapi.GetMessage(ctx, s.conn, names.ObjectStreamPrefix+s.name, jsapi.Query{LastOn: s.metaSubject(name)}, timeout)
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return "", 0, nil
	} else if err != nil {
		return "", 0, err
	}
	var o jetstream.ObjectInfo
	_ = json.Unmarshal(m.Data, &o) // the value is then empty, which its reader refuses
	return o.Metadata[recordKey], m.Sequence, nil
}

// WriteRecord replaces a record if it still has a revision, and returns the new one. It tries once. See [jsapi.Conflict].
func (s *Store) WriteRecord(ctx context.Context, name, value string, revision uint64) (uint64, error) {
	o := &object{sequence: revision}
	o.Name, o.NUID, o.Digest, o.Metadata = name, "record", digest(nil), map[string]string{recordKey: value}
	err := s.replace(ctx, o)
	return o.sequence, err
}
