package admin

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/transport/durable"
)

// A read waits up to snapshotTimeout for running partitions to snapshot what they had committed when Open was called.
const snapshotTimeout, snapshotPoll = 5 * time.Second, 200 * time.Millisecond

// State is a durable pipeline's stored state.
type State struct {
	admin      *durable.Admin
	pipeline   string
	partitions []durable.Status // as they were when it was opened
	waitUntil  time.Time        // until when a snapshot is waited for
}

// Open finds a pipeline's stored state, and changes nothing.
func Open(ctx context.Context, conn *bus.Conn, pipeline string) (*State, error) {
	attached, err := durable.Attach(ctx, conn, pipeline)
	if errors.Is(err, durable.ErrNothingStored) {
		return nil, notStored(pipeline)
	} else if err != nil {
		return nil, err
	}
	partitions, err := attached.Commits(ctx)
	return &State{admin: attached, pipeline: pipeline, partitions: partitions, waitUntil: time.Now().Add(snapshotTimeout)}, err
}

// SnapshotInfo says which snapshot some state was read from.
type SnapshotInfo struct {
	Stage     string `json:"stage"`
	Partition int    `json:"partition"`
	AsOf      uint64 `json:"as_of"`
	Stopped   bool   `json:"stopped"` // cleanly, so no input has changed the state since
}

// read returns a partition's latest snapshot, after waiting for one that covers p's position.
func (s *State) read(ctx context.Context, p durable.Status) (*snapshot.Snapshot, SnapshotInfo, error) {
	for base := p.Commit.Base; base < p.Commit.Position.Seq && time.Now().Before(s.waitUntil); {
		if err := jsapi.Sleep(ctx, snapshotPoll); err != nil {
			return nil, SnapshotInfo{}, err
		}
		latest, err := s.admin.Commits(ctx)
		if err != nil {
			return nil, SnapshotInfo{}, err
		}
		if i := slices.IndexFunc(latest, func(l durable.Status) bool { return l.Partition == p.Partition }); i >= 0 {
			base = latest[i].Commit.Base
		}
	}
	snap, commit, err := s.admin.State(ctx, p.Partition)
	if err == nil && commit.Partitions != p.Commit.Partitions {
		err = errors.New("its keys were moved meanwhile; try again")
	}
	if err != nil {
		return nil, SnapshotInfo{}, fmt.Errorf("%s: %w", p.Partition, err)
	}
	return snap, SnapshotInfo{Stage: p.Stage, Partition: p.Index, AsOf: commit.Base, Stopped: commit.Stopped}, nil
}

// kernelNames lists the kernels that have state in the snapshots read so far.
type kernelNames []string

func (n *kernelNames) add(snap *snapshot.Snapshot) {
	for _, k := range snap.Kernels {
		if k.Layout != nil && !slices.Contains(*n, k.Name) {
			*n = append(*n, k.Name)
		}
	}
}

// check refuses a name that is not in the list.
func (n kernelNames) check(wanted ...string) error {
	for _, name := range wanted {
		switch {
		case len(n) == 0:
			return fmt.Errorf("no state is stored for kernel %q", name)
		case !slices.Contains(n, name):
			return fmt.Errorf("no state is stored for kernel %q; %s", name, suggest.Instead(name, n))
		}
	}
	return nil
}

// Key returns one key's state, as a line of an export.
func (s *State) Key(ctx context.Context, kernel string, key []byte) (json.RawMessage, SnapshotInfo, error) {
	var seen kernelNames
	for _, p := range s.partitions {
		if (&plan.Stage{Partitions: p.Commit.Partitions}).PartitionOf(key) != p.Index {
			continue
		}
		snap, source, err := s.read(ctx, p)
		if err != nil {
			return nil, source, err
		}
		if seen.add(snap); !slices.Contains(seen, kernel) {
			continue
		}
		k := snap.Kernel(kernel)
		for e := range k.Live(snap.Now) {
			if bytes.Equal(e.Key(), key) {
				return appendLine(nil, k, e, source.AsOf), source, nil
			}
		}
		return nil, source, fmt.Errorf("kernel %s has no state for the key %q as of log position %d: the key has not come, has expired or was forgotten", kernel, key, source.AsOf)
	}
	return nil, SnapshotInfo{}, seen.check(kernel)
}

// Exported says what an export holds.
type Exported struct {
	Keys       map[string]int `json:"keys"` // by kernel
	Partitions []SnapshotInfo `json:"partitions"`
}

// Export writes the live keys of some kernels, or of all, by their stored layouts. It holds one partition's state at a time.
func (s *State) Export(ctx context.Context, w io.Writer, kernels []string) (Exported, error) {
	done, out := Exported{Keys: map[string]int{}}, bufio.NewWriterSize(w, 1<<16)
	var seen kernelNames
	for _, p := range s.partitions {
		snap, source, err := s.read(ctx, p)
		if err != nil {
			return done, err
		}
		seen.add(snap)
		done.Partitions = append(done.Partitions, source)
		for _, k := range snap.Kernels {
			if len(kernels) > 0 && !slices.Contains(kernels, k.Name) {
				continue
			}
			for e := range k.Live(snap.Now) {
				if _, err := out.Write(append(appendLine(out.AvailableBuffer(), &k, e, source.AsOf), '\n')); err != nil {
					return done, err
				}
				done.Keys[k.Name]++
			}
		}
	}
	return done, errors.Join(out.Flush(), seen.check(kernels...))
}
