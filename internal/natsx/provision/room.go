package provision

import (
	"context"
	"math"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

// Unbounded is the room of an account that has no limit. Its servers have one, but tell no client.
const Unbounded = math.MaxInt64

// Room is what an account has left for one stream on disk, in bytes of one replica.
type Room struct {
	Unused     int64 // no message takes it up
	Unreserved int64 // nor has any stream's max_bytes reserved it
	PerStream  int64 // the greatest max_bytes that a stream may have
}

// BucketShare returns how much of the room a new bucket may reserve: so little that many pipelines fit.
func (r Room) BucketShare() int64 { return min(r.Unreserved/32, r.PerStream) }

// RoomFor asks how much room the account has for a stream with so many replicas.
func RoomFor(ctx context.Context, js jetstream.JetStream, retry jsapi.Policy, replicas int) (Room, error) {
	account, err := jsapi.Do(ctx, retry, js.AccountInfo)
	if err != nil {
		return Room{}, err
	}
	return roomOf(account, int64(replicas)), nil
}

// roomOf undoes the server's units. Use counts every replica and reservations count one.
// A tier's limit counts one replica, and the limit of an account without tiers counts all.
func roomOf(account *jetstream.AccountInfo, replicas int64) Room {
	tier, limit := account.Tier, account.Limits.MaxStore/replicas
	if len(account.Tiers) > 0 {
		tier = account.Tiers["R"+strconv.FormatInt(replicas, 10)]
		limit = tier.Limits.MaxStore
	}
	room := Room{Unused: Unbounded, Unreserved: Unbounded, PerStream: Unbounded}
	if tier.Limits.MaxStore >= 0 {
		room.Unused = max(limit-int64(tier.Store)/replicas, 0)
		room.Unreserved = max(min(room.Unused, limit-int64(tier.ReservedStore)), 0)
	}
	if tier.Limits.StoreMaxStreamBytes > 0 {
		room.PerStream = tier.Limits.StoreMaxStreamBytes
	}
	return room
}
