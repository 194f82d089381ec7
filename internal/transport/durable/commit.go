package durable

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

// formatVersion is that of commits and of the manifest.
const formatVersion = 1

// Partition names one copy of a stage.
type Partition struct {
	Stage string
	Index int
}

func (p Partition) String() string { return fmt.Sprintf("stage %s, partition %d", p.Stage, p.Index) }

// Commit ends each batch of a partition. The latest is all that recovery needs to know.
type Commit struct {
	Version int    `json:"v"`
	Epoch   uint64 `json:"epoch"`           // rises with each owner
	Owner   string `json:"owner,omitempty"` // random, so that two who race for an epoch write different bytes
	Count   uint64 `json:"n"`               // of the owner's commits

	Position partition.Position `json:"at"`
	Stamp    uint64             `json:"stamp,omitempty"` // ≥ that of every stored result

	Base     uint64           `json:"base"`               // ≤ Position.Seq; Snapshot reflects the entries up to here
	Snapshot *snapshot.Ref    `json:"snapshot,omitempty"` // nil for empty state
	Skipped  []partition.Skip `json:"skipped,omitempty"`  // above Base
	Forgiven uint64           `json:"forgiven,omitempty"` // gaps in the stream up to here were accepted

	// What made the results above Base.
	Backend   string `json:"backend,omitempty"`
	Behaviour string `json:"code,omitempty"`

	Partitions int    `json:"of"`
	Shape      string `json:"shape"`
	Stopped    bool   `json:"stopped,omitempty"` // no worker has run it since a clean stop
	Retired    bool   `json:"retired,omitempty"` // the pipeline no longer has this partition
}

// Clean reports that the snapshot reflects all that was committed, so there is nothing to replay.
func (c *Commit) Clean() bool { return c.Position == partition.Position{Seq: c.Base} }

// moveTo passes over entries that are not the partition's. The commit must be clean.
func (c *Commit) moveTo(seq uint64) {
	c.Base = max(c.Base, seq)
	c.Position = partition.Position{Seq: c.Base}
}

// head is the latest commit of a partition.
type head struct {
	Partition
	Commit
	seq uint64 // in the stream; zero if there is none
}

func (h *head) missing() bool { return h.seq == 0 || h.Retired }

func (s *Store) commitSubject(p Partition) string {
	return partition.LogSubject(s.pipeline, "commit", partition.PartitionToken(p.Stage, p.Index))
}

// head reads a partition's latest commit. If one is expected, its absence is believed only after a second look.
func (s *Store) head(ctx context.Context, p Partition, expected bool) (head, error) {
	h := head{Partition: p}
	data, seq, err := s.last(ctx, s.commitSubject(p), expected)
	if h.seq = seq; err != nil || seq == 0 {
		return h, err
	}
	switch err := json.Unmarshal(data, &h.Commit); {
	case h.Version > formatVersion:
		return h, fmt.Errorf("a later release of Ringbus has written %s in format %d, and this one reads %d; upgrade this worker", p, h.Version, formatVersion)
	case err != nil || h.Version == 0 || h.Base > h.Position.Seq:
		return h, fmt.Errorf("message %d of stream %s is no commit of %s; nothing else may publish on %s. Remove that message",
			seq, s.name, p, s.commitSubject(p))
	}
	return h, nil
}

// record returns what would store h's commit in the place of the one that it was read from.
func (s *Store) record(h *head) record {
	h.Version = formatVersion
	data, _ := json.Marshal(&h.Commit) // nothing in it can fail to encode
	return record{subject: s.commitSubject(h.Partition), data: data, over: h.seq}
}

// replace stores some commits, all or none.
func (s *Store) replace(ctx context.Context, heads []head) error {
	var records []record
	for i := range heads {
		records = append(records, s.record(&heads[i]))
	}
	if len(records) == 0 {
		return nil
	}
	_, err := s.write(ctx, &batch{}, records...)
	return err
}
