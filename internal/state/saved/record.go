package saved

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/held"
	"github.com/ringbus/ringbus/internal/state/reference"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	formatVersion  = 1
	recordName     = "saved-state"
	maxRecordBytes = 64 << 20 // once it is decompressed
)

// record is all that a core pipeline has saved, apart from the snapshots that it names.
// It is a stored format: JSON, in gzip, in base64. That takes about 150 bytes a partition, and must fit one message.
type record struct {
	Version int    `json:"v"`
	ID      string `json:"id,omitempty"` // random, from the first claim on; tells the record from one that was removed
	Epoch   uint64 `json:"epoch"`        // rises with each claim and rewrite; ≥ the epoch of every snapshot that is named

	Stages map[string]*stageRecord `json:"stages,omitempty"` // those that are [Needed]
	Unread map[string]topicRecord  `json:"unread,omitempty"` // topics that no stage reads now, so that a rollback repeats nothing
	Sealed *Seal                   `json:"sealed,omitempty"` // a durable pipeline is taking the state over
	Spent  bool                    `json:"spent,omitempty"`  // it has done so, and the record is empty
}

// stageRecord is one stage, as the latest version of the pipeline to run had it.
type stageRecord struct {
	Kernels    []string          `json:"kernels,omitempty"` // those that have state
	Inputs     map[string]source `json:"inputs,omitempty"`  // by topic; those that are in streams
	Readers    reference.Readers `json:"readers,omitempty"`
	Partitions []partitionRecord `json:"partitions"`
}

// source is what a topic reads.
type source struct {
	Stream string `json:"stream"`
	Filter string `json:"filter"`
}

// topicRecord is how far each partition of a stage has read a topic. A position is zero if that partition has saved none.
type topicRecord struct {
	source
	Positions []stream.Position `json:"positions"`
}

// partitionRecord is one partition's last clean stop, and its latest owner.
type partitionRecord struct {
	owner
	Running bool `json:"running,omitempty"` // the owner has not saved

	SavedAt  time.Time                  `json:"saved_at,omitzero"`
	Snapshot *snapshot.Ref              `json:"snapshot,omitempty"` // nil unless some key is live, or the partition sorts or has lookups
	Layout   string                     `json:"layout,omitempty"`   // the layoutDigest of the graph that Snapshot was taken from
	Streams  map[string]stream.Position `json:"streams,omitempty"`  // by topic
	Backlog  *backlogRecord             `json:"backlog,omitempty"`
	Keyless  bool                       `json:"keyless,omitempty"` // Snapshot is stored only for its sorter, or for rows that can be loaded again
	Held     held.Summary               `json:"held,omitzero"`     // of the records in Snapshot that wait for their time

	// The partition's clocks, which must not go back even if it has no keys.
	Now       ring.Time `json:"now,omitempty"`
	Clock     uint64    `json:"clock,omitempty"`
	TickStamp uint64    `json:"tick_stamp,omitempty"`
}

// owner identifies one claim.
type owner struct {
	Epoch       uint64 `json:"epoch,omitempty"` // the record's, when it was claimed; its snapshots have it in their names
	Token       string `json:"owner,omitempty"` // random, so that a claim whose answer was lost can be recognised
	Incarnation uint64 `json:"incarnation,omitempty"`
}

// setState makes the entry describe a snapshot, which is stored under ref unless that is nil.
func (p *partitionRecord) setState(snap *snapshot.Snapshot, ref *snapshot.Ref) {
	p.Snapshot, p.Layout, p.Now, p.Clock, p.TickStamp = ref, "", snap.Now, snap.Clock, snap.TickStamp
	p.Keyless, p.Held = ref != nil && snap.KernelsWithKeys() == nil && !snap.HasOnlyCopy(), held.Summarize(snap.Sorter)
	if ref != nil {
		p.Layout = layoutDigest(snap)
	}
}

func (s *stageRecord) addKernels(names ...string) {
	s.Kernels = append(s.Kernels, names...)
	slices.Sort(s.Kernels)
	s.Kernels = slices.Compact(s.Kernels)
}

func (s *stageRecord) hasKeys() bool {
	return slices.ContainsFunc(s.Partitions, func(p partitionRecord) bool { return p.Snapshot != nil && !p.Keyless })
}

func (s *stageRecord) topic(name string) topicRecord {
	t := topicRecord{source: s.Inputs[name]}
	for _, p := range s.Partitions {
		t.Positions = append(t.Positions, p.Streams[name])
	}
	return t
}

// started reports that some partition has saved a position.
func (t topicRecord) started() bool {
	return slices.ContainsFunc(t.Positions, func(p stream.Position) bool { return p.Stream != "" })
}

func (r *record) stageNames() []string { return slices.Sorted(maps.Keys(r.Stages)) }

func (r *record) lastSavedAt() (last time.Time) {
	for _, s := range r.Stages {
		for _, p := range s.Partitions {
			if p.SavedAt.After(last) {
				last = p.SavedAt
			}
		}
	}
	return last
}

// partition returns a partition's entry, or nil.
func (r *record) partition(stage string, index int) *partitionRecord {
	if s := r.Stages[stage]; s != nil && index < len(s.Partitions) {
		return &s.Partitions[index]
	}
	return nil
}

// unused reports that a snapshot is not named by the record, and never will be: its owner has been superseded.
func (r *record) unused(name string, id snapshot.ID) bool {
	p := r.partition(id.Stage, id.Index)
	return id.Epoch <= r.Epoch && (p == nil || id.Epoch != p.Epoch && !slices.ContainsFunc(p.objects(), func(ref snapshot.Ref) bool { return ref.Name == name }))
}

// objects returns what the entry names in the object store.
func (p *partitionRecord) objects() (refs []snapshot.Ref) {
	if p.Snapshot != nil {
		refs = append(refs, *p.Snapshot)
	}
	if p.Backlog != nil {
		refs = append(refs, p.Backlog.Ref)
	}
	return refs
}

func (r *record) encode() string {
	r.Version = formatVersion
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_ = json.NewEncoder(w).Encode(r) // nothing in it can fail to encode, nor a buffer to take it
	_ = w.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}

func decodeRecord(pipeline, value string) (*record, error) {
	r := &record{}
	unpacked, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(value)))
	if err == nil {
		var text []byte
		text, err = io.ReadAll(io.LimitReader(unpacked, maxRecordBytes))
		err = errors.Join(err, json.Unmarshal(text, r))
	}
	switch {
	case r.Version > formatVersion:
		return nil, fmt.Errorf("a later release of Ringbus has saved pipeline %s in format %d, and this one reads %d; upgrade this worker", pipeline, r.Version, formatVersion)
	case err != nil || r.Version == 0 || slices.Contains(slices.Collect(maps.Values(r.Stages)), nil):
		return nil, fmt.Errorf("the object %s, which lists the saved state of pipeline %s, is corrupt. Restore the object store from a backup. %s", recordName, pipeline, afreshAdvice(pipeline))
	}
	return r, nil
}

// layoutDigest covers all that decides whether a snapshot fits a graph, so that code whose state is unchanged need not load it to tell.
func layoutDigest(snap *snapshot.Snapshot) string {
	sum := sha256.New()
	for _, k := range snap.Kernels {
		k.State = executor.KernelState{}
		_ = json.NewEncoder(sum).Encode(k) // nothing in it can fail to encode
	}
	return hex.EncodeToString(sum.Sum(nil)[:8])
}

// newStageRecord returns the record of a stage that has never run.
func newStageRecord(st *plan.Stage) *stageRecord {
	s := &stageRecord{Inputs: map[string]source{}, Readers: reference.Of(st), Partitions: make([]partitionRecord, st.Partitions)}
	for _, k := range st.Graph.Kernels {
		if k.Def.State != nil {
			s.addKernels(k.Name)
		}
	}
	for _, in := range st.Inputs {
		if in.Stream != "" {
			s.Inputs[in.Topic] = source{Stream: in.Stream, Filter: in.Subject.Filter()}
		}
	}
	return s
}

// newStageRecords returns the records of a pipeline that has never run.
func newStageRecords(p *plan.Plan) map[string]*stageRecord {
	stages := map[string]*stageRecord{}
	for _, st := range p.Stages {
		if Needed(st) {
			stages[st.Name] = newStageRecord(st)
		}
	}
	return stages
}

// Needed reports whether a stage has anything to save: a kernel with state or a lookup that follows a topic, an input in a stream, records that it holds for sorting,
// or records from a stage that has, which would not send them again.
func Needed(st *plan.Stage) bool { return needed(st, map[*plan.Stage]bool{}) }

func needed(st *plan.Stage, seen map[*plan.Stage]bool) bool {
	seen[st] = true
	s := newStageRecord(st)
	return len(s.Kernels) > 0 || len(s.Inputs) > 0 || st.Timing.Sorts() ||
		slices.ContainsFunc(st.Graph.Kernels, func(k executor.Kernel) bool { return len(k.Updates) > 0 }) ||
		slices.ContainsFunc(st.LinksIn, func(link *plan.Link) bool { return !seen[link.From] && needed(link.From, seen) })
}
