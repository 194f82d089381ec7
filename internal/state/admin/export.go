// Package admin is behind the `worker ctl` commands that read and change what a durable pipeline has stored.
// It exports and imports state as JSON Lines, moves keys to another number of partitions, and lists and resends dead letters.
//
// It needs no running worker. An export that is imported again gives the same bits. A rewrite changes
// each stage whole or not at all, and a resend stores each letter once, however often it is killed and repeated.
package admin

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/transport/durable"
	"github.com/ringbus/ringbus/ringkernel/ring"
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

// The NaNs that are written as plain "NaN", without their bits: those of Go's math.NaN.
const (
	plainNaN64 = 0x7ff8000000000001
	plainNaN32 = 0x7fc00000
)

// maxExactInteger is the greatest integer that survives an editor which reads every number as a float64.
const maxExactInteger = 1<<53 - 1

// appendLine appends one key as a JSON object, from which parseLine gets the same bits.
func appendLine(dst []byte, k *snapshot.Kernel, e snapshot.Entry, position uint64) []byte {
	dst = appendText(append(dst, `{"kernel":`...), []byte(k.Name))
	dst = appendText(append(dst, `,"key":`...), e.Key())
	dst = appendValue(append(dst, `,"state":`...), k.Layout, e.State())
	if expires := e.Expires(); expires != snapshot.Never {
		dst = append(time.Unix(0, int64(expires)).UTC().AppendFormat(append(dst, `,"expires":"`...), time.RFC3339Nano), '"')
	}
	return append(strconv.AppendUint(append(dst, `,"as_of":`...), position, 10), '}')
}

func appendValue(dst []byte, l *snapshot.Layout, value []byte) []byte {
	switch kind := l.SchemaKind(); kind {
	case schema.Struct:
		dst = append(dst, '{')
		for _, f := range l.Fields {
			dst = append(appendText(dst, []byte(f.Name)), ':')
			dst = append(appendValue(dst, f.Layout, value[f.Offset:]), ',')
		}
		return append(bytes.TrimSuffix(dst, []byte(",")), '}')
	case schema.Array:
		dst = append(dst, '[')
		for i := range l.Len {
			dst = append(appendValue(dst, l.Elem, value[i*l.Elem.Size:]), ',')
		}
		return append(bytes.TrimSuffix(dst, []byte(",")), ']')
	case schema.Text:
		return appendText(dst, value[1:][:min(value[0], ring.MaxText)])
	default:
		text, bare := formatScalar(schema.Scalar(kind), value)
		if bare {
			return append(dst, text...)
		}
		return appendText(dst, []byte(text))
	}
}

// formatScalar returns a scalar's text, and whether it is safe without quotes.
func formatScalar(t *schema.Type, value []byte) (text string, bare bool) {
	var word [8]byte
	copy(word[:], value[:t.Size])
	bits := binary.LittleEndian.Uint64(word[:])
	switch text = schema.Format(t, value); {
	case text == "NaN" && bits != plainNaN64 && bits != plainNaN32:
		return fmt.Sprintf("NaN(%x)", bits), false
	case t.Kind.Float():
		return text, text != "NaN" && text[1:] != "Inf"
	case t.Kind == schema.Int64:
		return text, -maxExactInteger <= int64(bits) && int64(bits) <= maxExactInteger
	}
	return text, t.Kind != schema.Time && t.Kind != schema.Duration && bits <= maxExactInteger
}

// appendText appends a string or, for bytes that are not UTF-8, an object that holds them in base64.
func appendText(dst, text []byte) []byte {
	if !utf8.Valid(text) {
		return append(base64.StdEncoding.AppendEncode(append(dst, `{"base64":"`...), text), `"}`...)
	}
	if !slices.ContainsFunc(text, func(c byte) bool { return c < ' ' || c > '~' || c == '"' || c == '\\' }) {
		return append(append(append(dst, '"'), text...), '"')
	}
	quoted, _ := json.Marshal(string(text)) // a string cannot fail
	return append(dst, quoted...)
}
