package snapshot

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	magic = "RINGSNAP"

	// A snapshot has the lowest version that can hold it, so that a worker can be rolled back where that loses nothing.
	firstVersion   = 1
	sorterVersion  = 2
	lookupVersion  = 3
	longKeyVersion = 4
	latestVersion  = longKeyVersion

	blockBytes = 256 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrCorrupt says that a snapshot's bytes are not what was stored.
var ErrCorrupt = errors.New("the snapshot is corrupt")

// VersionError says that a later release wrote a snapshot. It matches [ErrCorrupt], since no retry can help.
type VersionError struct{ Version uint32 }

func (e *VersionError) Error() string {
	return fmt.Sprintf("the snapshot has format version %d, and this worker reads only up to version %d; run the release that wrote it, or a later one",
		e.Version, latestVersion)
}

// Is reports whether target is [ErrCorrupt].
func (e *VersionError) Is(target error) bool { return target == ErrCorrupt }

type header struct {
	Now       ring.Time      `json:"now"`
	Clock     uint64         `json:"clock"`
	TickStamp uint64         `json:"tick_stamp"`
	Kernels   []kernelHeader `json:"kernels"`

	WatermarkBytes uint32 `json:"watermark_bytes,omitempty"`
	Held           uint32 `json:"held,omitempty"`
	Loaded         Loaded `json:"loaded,omitempty"`

	Requests json.RawMessage `json:"requests,omitempty"`
}

type kernelHeader struct {
	Name      string        `json:"name"`
	Layout    *Layout       `json:"layout,omitempty"`
	MaxKeys   uint32        `json:"max_keys"`
	TTL       time.Duration `json:"ttl"`
	Entries   uint32        `json:"entries"`
	Free      uint32        `json:"free"`
	Stamp     uint64        `json:"stamp"`
	Limit     uint32        `json:"limit"`
	NextSweep ring.Time     `json:"next_sweep"`
	Forgot    bool          `json:"forgot"`

	Lookups      []lookupHeader `json:"lookups,omitempty"`
	LongKeyBytes uint64         `json:"long_key_bytes,omitempty"`
}

func (s *Snapshot) encode() ([]byte, error) {
	h := header{Now: s.Now, Clock: s.Clock, TickStamp: s.TickStamp, WatermarkBytes: uint32(len(s.Sorter.Watermarks)), Held: uint32(len(s.Sorter.Held))}
	h.Loaded, h.Requests = s.Loaded, s.Requests
	var tables [][]byte
	for _, k := range s.Kernels {
		if err := k.check(); err != nil { // better now than at recovery
			return nil, fmt.Errorf("kernel %s: %w", k.Name, err)
		}
		lookups, rows := k.encodeLookups()
		longKeys := k.encodeLongKeys()
		h.Kernels = append(h.Kernels, kernelHeader{
			Name: k.Name, Layout: k.Layout, MaxKeys: uint32(k.MaxKeys), TTL: k.TTL, Entries: uint32(k.Len()), Free: uint32(len(k.State.Free)),
			Stamp: k.State.Stamp, Limit: k.State.Limit, NextSweep: k.State.NextSweep, Forgot: k.State.Forgot, Lookups: lookups, LongKeyBytes: uint64(len(longKeys)),
		})
		free, _ := binary.Append(nil, binary.LittleEndian, k.State.Free) // integers cannot fail to encode
		tables = append(append(tables, k.State.Entries, free, longKeys), rows...)
	}
	text, err := json.Marshal(h)
	if err != nil {
		return nil, err
	}
	parts := slices.Concat([][]byte{binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text}, tables, [][]byte{s.Sorter.Watermarks})
	return seal(s.version(), func(w io.Writer) error {
		for _, part := range parts {
			if _, err := w.Write(part); err != nil {
				return err
			}
		}
		return writeHeld(w, s.Sorter.Held)
	})
}

func (s *Snapshot) version() uint32 {
	if s.hasLongKeys() {
		return longKeyVersion
	}
	if s.HasRows() {
		return lookupVersion
	}
	if s.Sorter.IsZero() {
		return firstVersion
	}
	return sorterVersion
}

// seal compresses a body, and adds the magic, the version and the checksum.
func seal(version uint32, writeBody func(io.Writer) error) ([]byte, error) {
	out := bytes.NewBuffer(binary.LittleEndian.AppendUint32([]byte(magic), version))
	w := s2.NewWriter(out, s2.WriterConcurrency(1), s2.WriterBlockSize(blockBytes))
	if err := writeBody(w); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return binary.LittleEndian.AppendUint32(out.Bytes(), crc32.Checksum(out.Bytes(), castagnoli)), nil
}

// decode fails only with errors that match ErrCorrupt.
func decode(data []byte) (*Snapshot, error) {
	const front, back = len(magic) + 4, 4
	if len(data) < front+back || !bytes.HasPrefix(data, []byte(magic)) {
		return nil, fmt.Errorf("%w: it does not begin as a snapshot does", ErrCorrupt)
	}
	end := len(data) - back
	switch v := binary.LittleEndian.Uint32(data[len(magic):]); {
	case v > latestVersion:
		return nil, &VersionError{Version: v}
	case v < firstVersion || crc32.Checksum(data[:end], castagnoli) != binary.LittleEndian.Uint32(data[end:]):
		return nil, fmt.Errorf("%w: its checksum is wrong", ErrCorrupt)
	}
	s, err := newBody(data[front:end]).snapshot()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return s, nil
}

type body struct {
	io.Reader
	storedBytes int
	length      func() int64 // decompressed, which takes a pass to learn
}

func newBody(stored []byte) body {
	open := func() io.Reader { return s2.NewReader(bytes.NewReader(stored), s2.ReaderAllocBlock(blockBytes)) }
	return body{open(), len(stored), sync.OnceValue(func() int64 {
		n, _ := io.Copy(io.Discard, open()) // what breaks off is too short
		return n
	})}
}

// mayHave comes before an allocation for n bytes. n may be corrupt, so it is checked if it is more than compression usually saves.
func (b body) mayHave(n int64) error {
	if n > 64*int64(b.storedBytes) && n > b.length() {
		return fmt.Errorf("its body breaks off: %w", io.ErrUnexpectedEOF)
	}
	return nil
}

// next reads n bytes, into one allocation since a table may take much of the machine's memory.
func (b body) next(n int64) ([]byte, error) {
	if n == 0 {
		return nil, nil
	}
	if err := b.mayHave(n); err != nil {
		return nil, err
	}
	part := make([]byte, n)
	if _, err := io.ReadFull(b, part); err != nil {
		return nil, fmt.Errorf("its body breaks off: %w", err)
	}
	return part, nil
}

// sized reads a length, and then that many bytes.
func (b body) sized() ([]byte, error) {
	length, err := b.next(4)
	if err != nil {
		return nil, err
	}
	return b.next(int64(binary.LittleEndian.Uint32(length)))
}

func (b body) snapshot() (*Snapshot, error) {
	text, err := b.sized()
	if err != nil {
		return nil, err
	}
	var h header
	if err := json.Unmarshal(text, &h); err != nil {
		return nil, fmt.Errorf("its header: %w", err)
	}
	s := &Snapshot{Now: h.Now, Clock: h.Clock, TickStamp: h.TickStamp, Kernels: make([]Kernel, len(h.Kernels)), Loaded: h.Loaded, Requests: h.Requests}
	for i, k := range h.Kernels {
		if s.Kernels[i], err = b.kernel(k); err != nil {
			return nil, fmt.Errorf("kernel %s: %w", k.Name, err)
		}
	}
	if s.Sorter.Watermarks, err = b.next(int64(h.WatermarkBytes)); err != nil {
		return nil, fmt.Errorf("its watermarks: %w", err)
	}
	if s.Sorter.Held, err = b.held(h.Held); err != nil {
		return nil, fmt.Errorf("its held records: %w", err)
	}
	if _, err := b.next(1); !errors.Is(err, io.EOF) {
		return nil, errors.New("its body runs on past its end")
	}
	return s, nil
}

func (b body) kernel(h kernelHeader) (k Kernel, err error) {
	k = Kernel{
		Name: h.Name, Layout: h.Layout, MaxKeys: int(h.MaxKeys), TTL: h.TTL,
		State: executor.KernelState{Stamp: h.Stamp, Limit: h.Limit, NextSweep: h.NextSweep, Forgot: h.Forgot},
	}
	if k.Layout != nil {
		if err := k.Layout.check(); err != nil {
			return k, err
		}
	}
	size := uint64(h.Entries) * uint64(k.stride())
	if max(size, h.LongKeyBytes) >= 1<<62 {
		return k, errors.New("its table is of an impossible size")
	}
	if k.State.Entries, err = b.next(int64(size)); err != nil {
		return k, err
	}
	free, err := b.next(4 * int64(h.Free))
	if err != nil {
		return k, err
	}
	for ; len(free) > 0; free = free[4:] {
		k.State.Free = append(k.State.Free, binary.LittleEndian.Uint32(free))
	}
	longKeys, err := b.next(int64(h.LongKeyBytes))
	if err == nil {
		err = k.decodeLongKeys(longKeys)
	}
	if err != nil {
		return k, err
	}
	if err := b.lookups(&k, h.Lookups); err != nil {
		return k, err
	}
	return k, k.check()
}

// check makes sure of what a backend relies on to stay inside its table.
func (k *Kernel) check() error {
	used, stride := k.Len(), k.stride()
	if len(k.State.Entries)%stride != 0 || k.Layout == nil && used > 0 || used > int(k.State.Limit) || int(k.State.Limit) > k.MaxKeys {
		return fmt.Errorf("%d bytes of entries do not go with its layout, a limit of %d and max_keys %d", len(k.State.Entries), k.State.Limit, k.MaxKeys)
	}
	for i, free := range k.State.Free {
		if int(free) >= used || i > 0 && free <= k.State.Free[i-1] {
			return errors.New("its free list is out of range or out of order")
		}
	}
	for i := range used {
		if field := k.Entry(i).field(); field[0] > ring.MaxText && !field.IsLong() {
			return fmt.Errorf("the key of entry %d is too long", i)
		}
	}
	for field := range k.State.LongKeyFields(stride) {
		if k.State.LongKeys.Key(field) == nil {
			return errors.New("it lacks the long key of an entry")
		}
	}
	return nil
}
