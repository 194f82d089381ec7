// Package admin is behind the `worker ctl` commands that read and change what a pipeline has stored.
// It exports and imports state as JSON Lines, moves keys to another number of partitions, and lists and resends dead letters.
//
// It needs no running worker. An export that is imported again gives the same bits. A rewrite changes
// every stage or none, and a resend stores each letter once, however often it is killed and repeated.
package admin

import (
	"bufio"
	"bytes"
	"cmp"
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
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// State is a pipeline's stored state.
type State struct {
	store      store
	partitions []SnapshotInfo // as they were when it was opened
}

// Open finds a pipeline's stored state, and changes nothing.
func Open(ctx context.Context, conn *bus.Conn, pipeline string) (*State, error) {
	return open(ctx, conn, pipeline, false)
}

// OpenFor is Open for a rewrite to a plan. A core pipeline need not have run.
func OpenFor(ctx context.Context, conn *bus.Conn, p *plan.Plan) (*State, error) {
	return open(ctx, conn, p.Name, p.Storage == nil)
}

func open(ctx context.Context, conn *bus.Conn, pipeline string, orEmpty bool) (*State, error) {
	attached, err := attach(ctx, conn, pipeline, orEmpty)
	if err != nil {
		return nil, err
	}
	partitions, err := attached.list(ctx)
	return &State{store: attached, partitions: partitions}, err
}

// read returns a partition's latest snapshot.
func (s *State) read(ctx context.Context, p SnapshotInfo) (*snapshot.Snapshot, SnapshotInfo, error) {
	snap, source, err := s.store.read(ctx, p)
	if err == nil && source.partitions != p.partitions {
		err = errors.New("its keys were moved meanwhile; try again")
	}
	if err != nil {
		return nil, SnapshotInfo{}, fmt.Errorf("stage %s, partition %d: %w", p.Stage, p.Partition, err)
	}
	if source.Held = len(snap.Sorter.Held); snap.Now > 0 && snap.Sorter.Event() {
		source.Time = time.Unix(0, int64(snap.Now)).UTC()
	}
	return snap, source, nil
}

// kernelNames lists the kernels that have state in the snapshots read so far.
type kernelNames []string

func (n *kernelNames) add(snap *snapshot.Snapshot, more ...string) {
	for _, k := range snap.Kernels {
		if k.Layout != nil && !slices.Contains(*n, k.Name) {
			*n = append(*n, k.Name)
		}
	}
	for _, name := range more {
		if !slices.Contains(*n, name) {
			*n = append(*n, name)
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
		if (&plan.Stage{Partitions: p.partitions}).PartitionOf(key) != p.Partition {
			continue
		}
		snap, source, err := s.read(ctx, p)
		if err != nil {
			return nil, source, err
		}
		if seen.add(snap, source.kernels...); !slices.Contains(seen, kernel) {
			continue
		}
		line, err := findLine(snap, kernel, key, &source)
		return line, source, err
	}
	return nil, SnapshotInfo{}, seen.check(kernel)
}

// LiveKey is [State.Key] for the snapshot that a running partition has made of one key.
func LiveKey(encoded []byte, kernel string, key []byte, source SnapshotInfo) (json.RawMessage, error) {
	snap, err := snapshot.DecodeKey(encoded)
	if err != nil {
		return nil, err
	}
	return findLine(snap, kernel, key, &source)
}

func findLine(snap *snapshot.Snapshot, kernel string, key []byte, source *SnapshotInfo) (json.RawMessage, error) {
	k := cmp.Or(snap.Kernel(kernel), &snapshot.Kernel{})
	for e := range k.Live(snap.Now) {
		if bytes.Equal(k.Key(e), key) {
			return appendLine(nil, k, e, source), nil
		}
	}
	return nil, fmt.Errorf("kernel %s has no state for the key %q as of %s: the key has not come, has expired or was forgotten", kernel, key, source.Age())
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
		seen.add(snap, source.kernels...)
		done.Partitions = append(done.Partitions, source)
		for _, k := range snap.Kernels {
			if len(kernels) > 0 && !slices.Contains(kernels, k.Name) {
				continue
			}
			for e := range k.Live(snap.Now) {
				if _, err := out.Write(append(appendLine(out.AvailableBuffer(), &k, e, &source), '\n')); err != nil {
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
func appendLine(dst []byte, k *snapshot.Kernel, e snapshot.Entry, source *SnapshotInfo) []byte {
	dst = appendText(append(dst, `{"kernel":`...), []byte(k.Name))
	dst = appendText(append(dst, `,"key":`...), k.Key(e))
	dst = appendValue(append(dst, `,"state":`...), k.Layout, e.State())
	if expires := e.Expires(); expires != snapshot.Never {
		dst = append(time.Unix(0, int64(expires)).UTC().AppendFormat(append(dst, `,"expires":"`...), time.RFC3339Nano), '"')
	}
	if !source.Time.IsZero() {
		dst = append(source.Time.AppendFormat(append(dst, `,"time":"`...), time.RFC3339Nano), '"')
	}
	return append(strconv.AppendUint(append(dst, `,"as_of":`...), source.AsOf, 10), '}')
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
