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
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/transport/durable"
)

// A reader gives running partitions this long to snapshot what they had committed when it came.
const snapshotPatience, snapshotPoll = 5 * time.Second, 200 * time.Millisecond

// Stored is what a durable pipeline has stored.
type Stored struct {
	store      *durable.Admin
	pipeline   string
	partitions []durable.Status // as they were when it was opened
	patient    time.Time        // until when a snapshot is waited for
}

// Open changes nothing.
func Open(ctx context.Context, conn *bus.Conn, pipeline string) (*Stored, error) {
	store, err := durable.Attach(ctx, conn, pipeline)
	if errors.Is(err, durable.ErrNothingStored) {
		return nil, notStored(pipeline)
	} else if err != nil {
		return nil, err
	}
	partitions, err := store.Commits(ctx)
	return &Stored{store: store, pipeline: pipeline, partitions: partitions, patient: time.Now().Add(snapshotPatience)}, err
}

// Source says which snapshot some state was read from.
type Source struct {
	Stage     string `json:"stage"`
	Partition int    `json:"partition"`
	AsOf      uint64 `json:"as_of"`
	Stopped   bool   `json:"stopped"` // cleanly, so no input has changed the state since
}

func (s *Stored) read(ctx context.Context, p durable.Status) (*snapshot.Snapshot, Source, error) {
	for base := p.Commit.Base; base < p.Commit.Position.Seq && time.Now().Before(s.patient); {
		time.Sleep(snapshotPoll)
		latest, err := s.store.Commits(ctx)
		if err != nil {
			return nil, Source{}, err
		}
		if i := slices.IndexFunc(latest, func(l durable.Status) bool { return l.Partition == p.Partition }); i >= 0 {
			base = latest[i].Commit.Base
		}
	}
	snap, commit, err := s.store.State(ctx, p.Partition)
	if err == nil && commit.Partitions != p.Commit.Partitions {
		err = errors.New("its keys were moved meanwhile; try again")
	}
	if err != nil {
		return nil, Source{}, fmt.Errorf("%s: %w", p.Partition, err)
	}
	return snap, Source{Stage: p.Stage, Partition: p.Index, AsOf: commit.Base, Stopped: commit.Stopped}, nil
}

// kernelNames are those of the kernels that were seen to have state.
type kernelNames []string

func (n *kernelNames) add(snap *snapshot.Snapshot) {
	for _, k := range snap.Kernels {
		if k.Layout != nil && !slices.Contains(*n, k.Name) {
			*n = append(*n, k.Name)
		}
	}
}

func (n kernelNames) check(names ...string) error {
	for _, name := range names {
		switch {
		case len(n) == 0:
			return fmt.Errorf("no state is stored for kernel %q", name)
		case !slices.Contains(n, name):
			return fmt.Errorf("no state is stored for kernel %q; %s", name, suggest.Instead(name, n))
		}
	}
	return nil
}

// Key returns one key's line.
func (s *Stored) Key(ctx context.Context, kernel string, key []byte) (json.RawMessage, Source, error) {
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
	return nil, Source{}, seen.check(kernel)
}

// Exported says what an export holds.
type Exported struct {
	Keys       map[string]int `json:"keys"` // by kernel
	Partitions []Source       `json:"partitions"`
}

// Export writes the live keys of some kernels, or of all, by their stored layouts. It holds one partition's state at a time.
func (s *Stored) Export(ctx context.Context, w io.Writer, kernels []string) (Exported, error) {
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
