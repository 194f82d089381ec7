package provision

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
)

const (
	minLogBytes, maxLogBytes = 256 << 10, 256 << 30 // of the default limit

	// The default limit is at most these fractions of the room. That of the servers is smaller, since
	// a cluster lets requests that come together reserve more than it has, and then refuses every update.
	logsPerAccount, logsPerServer = 4, 6
	maxSizingDelay                = 250 * time.Millisecond // spreads such requests out

	unsizedKey = "ringbus.unsized_max_bytes"
)

// CreateLog creates the stream c, as a [Closed] log. If c has no MaxBytes, the log is [Unsized]. r needs no Limits or Create.
func CreateLog(ctx context.Context, js jetstream.JetStream, r Request, c jetstream.StreamConfig) error {
	if c.MaxBytes == 0 {
		c.Metadata = WithEntry(c.Metadata, unsizedKey, strconv.Itoa(minLogBytes))
	}
	limits := Limits{Bytes: cmp.Or(c.MaxBytes, minLogBytes), Msgs: NoLimit}
	r.Limits = func(context.Context, int, bool) (first, least int64, _ error) { return limits.Bytes, limits.Bytes, nil }
	r.Create = func(ctx context.Context, s Settings) error {
		c.Replicas, c.Metadata = s.Replicas, WithEntry(c.Metadata, replicasKey, s.Metadata[replicasKey])
		_, err := js.CreateStream(ctx, Closed(c, limits, limits))
		return err
	}
	return Create(ctx, r)
}

// Unsized reports that a new log has yet to get its default limit from [SizeLog].
func Unsized(c jetstream.StreamConfig) bool {
	return c.Metadata[unsizedKey] == strconv.FormatInt(c.MaxBytes, 10)
}

// SizeLog gives an [Unsized] log a limit that fits its account and its servers, and leaves most of their room to others.
// taken is a subject that another stream of the account stores. Workers may all call it at once.
func SizeLog(ctx context.Context, js jetstream.JetStream, retry jsapi.Policy, log jetstream.Stream, taken string) (jetstream.Stream, error) {
	config := log.CachedInfo().Config
	if cluster := log.CachedInfo().Cluster; cluster != nil && cluster.Name != "" {
		if err := jsapi.Sleep(ctx, rand.N(maxSizingDelay)); err != nil {
			return nil, err
		}
	}
	// Each attempt measures again, since another pipeline may have taken the room.
	return jsapi.DoTimed(ctx, retry, func(time.Duration) (jetstream.Stream, error) {
		once := jsapi.Policy{Warnings: retry.Warnings}
		limit, err := defaultLimit(ctx, js, once, config, taken)
		if err != nil {
			return nil, err
		}
		return jsapi.Do(ctx, once, func(ctx context.Context) (jetstream.Stream, error) {
			log, err := js.Stream(ctx, config.Name)
			if err != nil || !Unsized(log.CachedInfo().Config) {
				return log, err
			}
			sized, limits := log.CachedInfo().Config, Limits{Bytes: limit, Msgs: log.CachedInfo().Config.MaxMsgs}
			sized.Metadata = WithEntry(sized.Metadata, unsizedKey, "")
			return js.UpdateStream(ctx, Closed(sized, limits, limits))
		})
	})
}

// defaultLimit measures the room for a log. A server tells no client how much it has, but it checks an update's max_bytes
// before its subjects. So an update that also asks for a subject which is taken shows whether the limit fits, and changes nothing.
func defaultLimit(ctx context.Context, js jetstream.JetStream, retry jsapi.Policy, c jetstream.StreamConfig, taken string) (int64, error) {
	room, err := RoomFor(ctx, js, retry, c.Replicas)
	if err != nil {
		return 0, err
	}
	share := room.Unreserved / logsPerAccount
	if UnderReplicated(c) { // the account is to hold the other replicas too
		share /= ClusterReplicas
	}
	limit := min(share, maxLogBytes, (room.PerStream-1<<20)/5*4) // the last leaves room for the reserve
	c.Subjects = append(slices.Clone(c.Subjects), taken)
	for c.MaxBytes = min(limit*logsPerServer, room.Unreserved/8*7, room.PerStream); c.MaxBytes > minLogBytes; c.MaxBytes /= 2 {
		err := jsapi.Run(ctx, retry, func(ctx context.Context) error { _, err := js.UpdateStream(ctx, c); return err })
		if !CannotReserve(err) {
			if jsapi.Code(err) != jsapi.CodeSubjectsOverlap && err != nil {
				return 0, err
			}
			return roundDown(limit), nil
		}
		limit = min(limit, c.MaxBytes/2/logsPerServer)
	}
	return minLogBytes, nil
}

// roundDown returns a limit that reads well, and is at most an eighth lower.
func roundDown(limit int64) int64 {
	unit := int64(minLogBytes)
	for unit*16 <= limit {
		unit *= 2
	}
	return max(limit/unit, 1) * unit
}
