package durable

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

const (
	manifestKey    = "ringbus.manifest"
	partitionToken = "{partition}"

	// placementPatience lets the last server of a cluster start.
	placementPatience                     = 15 * time.Second
	codeNoPeers       jetstream.ErrorCode = 10005
)

// manifest lists the stages whose commits the stream must hold.
type manifest struct {
	Version int                    `json:"v"`
	Stream  string                 `json:"stream"` // the id of the stream that the snapshots' bases count in
	Stages  map[string]stageLayout `json:"stages"`
}

// stageLayout says what a stage reads.
type stageLayout struct {
	Inputs []string `json:"inputs,omitempty"` // filters in the log, which may hold partitionToken
	Wiring string   `json:"wiring"`
	Routes int      `json:"routes,omitempty"` // the most partitions that it has had; not part of its shape
}

func layoutOf(pipeline string, s *plan.Stage) stageLayout {
	l := stageLayout{Wiring: s.Wiring}
	for i := range s.Inputs {
		tokens := strings.Split(partition.StoredFilter(pipeline, &s.Inputs[i], 0), ".")
		for at, other := range strings.Split(partition.StoredFilter(pipeline, &s.Inputs[i], 1), ".") {
			if other != tokens[at] {
				tokens[at] = partitionToken
			}
		}
		l.Inputs = append(l.Inputs, strings.Join(tokens, "."))
	}
	slices.Sort(l.Inputs)
	l.Inputs = slices.Compact(l.Inputs)
	return l
}

// shape is a digest of the layout.
func (l stageLayout) shape() string {
	sum := sha256.Sum256([]byte(strings.Join(append([]string{l.Wiring}, l.Inputs...), " ")))
	return hex.EncodeToString(sum[:8])
}

// inputs returns the filters of a partition's inputs and frames.
func (l stageLayout) inputs(pipeline string, p Partition) []string {
	filters := []string{partition.FrameSubject(pipeline, p.Stage, p.Index)}
	for _, filter := range l.Inputs {
		filters = append(filters, strings.Replace(filter, partitionToken, strconv.Itoa(p.Index), 1))
	}
	return plan.Cover(filters)
}

// entries returns the filters of all that a partition reads.
func (l stageLayout) entries(pipeline string, p Partition) []string {
	return append(l.inputs(pipeline, p), partition.TickSubject(pipeline, p.Stage, p.Index))
}

// addressed returns the filters of what is sent to one partition in particular.
func (l stageLayout) addressed(pipeline string, p Partition) []string {
	routed := slices.DeleteFunc(slices.Clone(l.Inputs), func(filter string) bool { return !strings.Contains(filter, partitionToken) })
	return stageLayout{Inputs: routed}.inputs(pipeline, p)
}

func (s *Store) bucket(ctx context.Context) (jetstream.Stream, error) {
	return ask(ctx, s, func(ctx context.Context) (jetstream.Stream, error) { return s.js.Stream(ctx, "OBJ_"+s.name) })
}

func (s *Store) createBucket(ctx context.Context) error {
	_, err := s.bucket(ctx)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = s.create(ctx, "the object store", func(ctx context.Context) error {
			_, err := s.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{
				Bucket: s.name, Description: "The state of a Ringbus pipeline", Replicas: s.storage.Replicas,
			})
			return err
		})
	}
	if err != nil {
		return err
	}
	s.snapshots, err = insist(ctx, s, secondLook, func(ctx context.Context) (*snapshot.Store, error) { return snapshot.OpenStore(ctx, s.bus, s.name) })
	return err
}

// create succeeds also if another worker was first.
func (s *Store) create(ctx context.Context, what string, request func(context.Context) error) error {
	for began := time.Now(); ; {
		_, err := ask(ctx, s, func(ctx context.Context) (struct{}, error) { return struct{}{}, request(ctx) })
		switch {
		case err == nil, errors.Is(err, jetstream.ErrStreamNameAlreadyInUse), errors.Is(err, jetstream.ErrBucketExists):
			return nil
		case codeOf(err) != codeNoPeers || time.Since(began) > placementPatience:
			return s.refusedSettings(ctx, "create "+what, err)
		}
		if err := pause(ctx, retryPause); err != nil {
			return err
		}
	}
}

func (s *Store) readManifest(ctx context.Context) (m manifest, _ error) {
	bucket, err := s.bucket(ctx)
	if err != nil {
		return m, err
	}
	text, ok := bucket.CachedInfo().Config.Metadata[manifestKey]
	if !ok {
		return m, nil
	}
	switch err := json.Unmarshal([]byte(text), &m); {
	case m.Version > formatVersion:
		return m, fmt.Errorf("a later release of Ringbus has stored pipeline %s in format %d, and this one reads %d; upgrade this worker", s.pipeline, m.Version, formatVersion)
	case err != nil:
		return m, fmt.Errorf("the metadata %s of stream OBJ_%s was not written by a worker (%w); remove it", manifestKey, s.name, err)
	}
	return m, nil
}

// writeManifest comes after the commits that it vouches for.
func (s *Store) writeManifest(ctx context.Context) error {
	m := manifest{Version: formatVersion, Stream: s.streamID(), Stages: map[string]stageLayout{}}
	for _, st := range s.opts.Plan.Stages {
		m.Stages[st.Name] = s.layout(st)
	}
	text, _ := json.Marshal(m) // nothing in it can fail to encode
	bucket, err := s.bucket(ctx)
	if err != nil {
		return err
	}
	config := bucket.CachedInfo().Config
	if config.Metadata[manifestKey] == string(text) && config.Replicas == s.storage.Replicas {
		return nil
	}
	config.Metadata, config.Replicas = withEntry(config.Metadata, manifestKey, string(text)), s.storage.Replicas
	return s.update(ctx, config)
}

func withEntry(metadata map[string]string, key, value string) map[string]string {
	with := map[string]string{}
	maps.Copy(with, metadata)
	with[key] = value
	return with
}
