package durable

import (
	"encoding/json"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/state/reference"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// formatVersion is the version of the stored form of commits, import commits and the manifest.
const formatVersion = 1

// Partition names one partition of a stage.
type Partition struct {
	Stage string
	Index int
}

func (p Partition) String() string { return fmt.Sprintf("stage %s, partition %d", p.Stage, p.Index) }

// Commit is the message that ends each batch of a partition's results. The latest is all that recovery needs to know.
type Commit struct {
	Version int    `json:"v"`
	Epoch   uint64 `json:"epoch"`            // rises with each owner
	Owner   string `json:"owner,omitempty"`  // random, so that two workers who race for an epoch write different bytes
	Reader  string `json:"reader,omitempty"` // the consumer through which the owner reads, which trimming need not wait for
	Count   uint64 `json:"n"`                // how many commits this owner has made

	Position  transport.Position `json:"at"`                  // how far the stored results reach
	Stamp     uint64             `json:"stamp,omitempty"`     // ≥ that of every stored result
	Watermark ring.Time          `json:"watermark,omitempty"` // the last that was stored for later stages
	Ahead     span               `json:"ahead,omitzero"`      // the frames that those may still hold; see pacer

	Base         uint64           `json:"base"`               // ≤ Position.Seq; Snapshot reflects the entries up to here
	Snapshot     *snapshot.Ref    `json:"snapshot,omitempty"` // nil for empty state
	Skipped      []transport.Skip `json:"skipped,omitempty"`  // the records above Base that crash the executor
	AcceptedLoss uint64           `json:"forgiven,omitempty"` // gaps in the stream up to this sequence were accepted

	// The backend and the digest of the code that made the results above Base.
	Backend   string `json:"backend,omitempty"`
	Behaviour string `json:"code,omitempty"`
	Pipeline  string `json:"pipeline,omitempty"` // the digest of a version of the pipeline that has that code, for messages

	Partitions int    `json:"of"`                // how many the stage has
	Shape      string `json:"shape"`             // the digest of what the stage reads
	Stopped    bool   `json:"stopped,omitempty"` // no worker has run the partition since a clean stop
	Retired    bool   `json:"retired,omitempty"` // the pipeline no longer has this partition

	Readers reference.Readers `json:"readers,omitempty"` // the stage's kernels that have had its reference data
}

// Clean reports that the snapshot reflects all that was committed, so there is nothing to replay.
func (c *Commit) Clean() bool { return c.Position == transport.Position{Seq: c.Base} }

// raiseBase moves the base up to a sequence, and the position too if it lies below.
func (c *Commit) raiseBase(seq uint64) {
	if c.Base = max(c.Base, seq); c.Position.Seq < c.Base {
		c.Position = transport.Position{Seq: c.Base}
	}
}

// restartAt makes a commit clean, with its base at a sequence or where it already is, whichever is higher.
func (c *Commit) restartAt(seq uint64) {
	c.Base = max(c.Base, seq)
	c.Position = transport.Position{Seq: c.Base}
}

// acceptLoss makes a commit agree with what is left of the stream, whose highest gap is given.
func (c *Commit) acceptLoss(info *jetstream.StreamInfo, gap uint64) {
	c.raiseBase(lastTrimmed(info))
	c.AcceptedLoss = max(c.AcceptedLoss, gap)
}

// lastTrimmed returns the sequence just before the first that a stream holds.
func lastTrimmed(info *jetstream.StreamInfo) uint64 { return max(info.State.FirstSeq, 1) - 1 }

// lastEntryOf returns the sequence of the last entry that a position covers, in whole or in part.
func lastEntryOf(p transport.Position) uint64 { return p.Seq + min(p.Steps, 1) }

// storedCommit is a partition's latest commit, with its place in the stream.
type storedCommit struct {
	Partition
	Commit
	seq uint64 // zero if the partition has no commit
}

func (c *storedCommit) missing() bool { return c.seq == 0 || c.Retired }

// snapshotID returns the ID of a snapshot at the commit's base.
func (c *storedCommit) snapshotID() snapshot.ID {
	return snapshot.ID{Stage: c.Stage, Index: c.Index, Epoch: c.Epoch, Seq: c.Base}
}

// message returns the write that stores c, provided that no commit has followed the one that it was read from.
func (c *storedCommit) message(pipeline string) guardedMsg {
	c.Version = formatVersion
	data, _ := json.Marshal(&c.Commit) // nothing in it can fail to encode
	return guardedMsg{subject: names.Commit(pipeline, c.Stage, c.Index), data: data, expectedSeq: c.seq}
}
