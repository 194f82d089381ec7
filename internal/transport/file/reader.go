package file

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/inputfile"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// A chunk ends at either bound. It is long enough that the wait at the end of a round costs little.
const (
	chunkLines = 8192
	chunkBytes = 1 << 20
)

// The order in which topics are read.
const (
	phaseLookups = iota
	phaseReference
	phaseUntimed
	phaseEventTime
)

// inputFile is one of Options.Inputs.
type inputFile struct {
	number     int // in Run.files
	path, name string
	size       int64
	live       bool // it is no regular file, so a read may wait
}

func (r *Run) statFile(path string) (*inputFile, error) {
	f, stat := &inputFile{number: len(r.files), path: path, name: path}, func() (os.FileInfo, error) { return os.Stat(path) }
	if path == StandardInput {
		f.name, stat = "standard input", r.Stdin.Stat
	}
	info, err := stat()
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return nil, fmt.Errorf("%s is a folder; name a JSON Lines or CSV file", f.name)
	}
	f.size, f.live = info.Size(), !info.Mode().IsRegular()
	return f, nil
}

// chunk is some consecutive lines of a topic.
type chunk struct {
	messages []nats.Msg
	bytes    []byte      // of the messages
	times    []ring.Time // if topics are merged, the event time of each message, or zero
	refused  []letter
}

// topicReader reads the files of one topic into chunks, on a goroutine of its own. With event time, each file has a reader.
type topicReader struct {
	run     *Run
	name    string
	files   []*inputFile
	phase   int
	subject subjectMaker
	spec    inputfile.Spec

	inputs [][]int     // by stage, those that read it
	timed  *plan.Input // one of them that has event time, if any does

	times  *timeReader // nil unless it is merged with other topics
	open   chunk
	chunks chan chunk // closed at the end, after err is set
	spare  chan chunk // those that nothing refers to any more
	err    error

	// Only Feed's goroutine uses these, and an ingress while Feed waits for its turn to end.
	current  chunk
	next     chan chunk // holds the chunk that prefetch took
	taken    int        // of its messages
	lateness ring.Time
	latest   *ring.Time // of the topic's event times so far, in any of its readers
	ended    bool
}

func newTopicReader(r *Run, name string) *topicReader {
	t := &topicReader{run: r, name: name, phase: phaseUntimed, latest: new(ring.Time), inputs: make([][]int, len(r.Plan.Stages)), chunks: make(chan chunk, 1), next: make(chan chunk, 1), spare: make(chan chunk, 4)}
	if slices.Contains(r.Plan.Reference, name) {
		t.phase = phaseReference
	}
	for _, stage := range r.Plan.Stages {
		for i := range slices.Backward(stage.Inputs) { // lookups stand last, and take a record before subscribers do
			if stage.Inputs[i].Name() == name {
				t.addReader(stage, i)
			}
		}
	}
	return t
}

func (t *topicReader) addReader(stage *plan.Stage, input int) {
	in := &stage.Inputs[input]
	t.subject, t.inputs[stage.Number] = newSubjectMaker(in), append(t.inputs[stage.Number], input)
	t.spec.Fields, t.spec.Labels, t.spec.Records = append(t.spec.Fields, in.Codec.Fields()...), t.subject.labels, in.Codec.Records()
	switch {
	case in.EventTime != nil:
		t.phase, t.timed, t.lateness = phaseEventTime, in, ring.Time(in.EventTime.Lateness)
	case in.Lookup != nil && t.phase != phaseEventTime:
		t.phase = phaseLookups
	}
}

func (t *topicReader) read(ctx context.Context) {
	defer close(t.chunks)
	for _, f := range t.files {
		if err := t.readFile(ctx, f); err != nil {
			t.err = fmt.Errorf("%s: %w", f.name, err)
			return
		}
	}
}

func (t *topicReader) readFile(ctx context.Context, f *inputFile) (err error) {
	file := t.run.Stdin
	if f.path != StandardInput {
		if file, err = os.Open(f.path); err != nil {
			return err
		}
		defer func() { _ = file.Close() }() // it was only read
	}
	defer t.send(ctx)
	spec := t.spec
	spec.Live, spec.Add = f.live, func(r *inputfile.Record) {
		if t.add(r, placeAt(f.number, r.Line)); len(t.open.messages)+len(t.open.refused) == chunkLines || len(t.open.bytes) >= chunkBytes {
			t.send(ctx)
		}
	}
	// The layers above read only when they have no whole line left.
	read := readerFunc(func(p []byte) (int, error) {
		if f.live {
			t.send(ctx)
		}
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		n, err := file.Read(p)
		t.run.bytes.Add(int64(n))
		return n, err
	})
	return inputfile.Read(bufio.NewReaderSize(read, 256<<10), f.path, spec)
}

type readerFunc func(p []byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// add puts a record in the open chunk. If its bytes move as they grow, earlier messages keep the old copy.
func (t *topicReader) add(r *inputfile.Record, at place) {
	c, err := &t.open, r.Err
	start := len(c.bytes)
	if err == nil {
		c.bytes, err = t.subject.append(c.bytes, r.Labels)
	}
	if err != nil {
		c.refused = append(c.refused, newLetter(at, err.Error(), r.Payload))
		return
	}
	if t.times != nil {
		c.times = append(c.times, t.times.latestIn(r.Payload))
	}
	split := len(c.bytes)
	c.bytes = append(at.append(c.bytes), r.Payload...)
	c.messages = append(c.messages, nats.Msg{})
	m := &c.messages[len(c.messages)-1]
	m.Subject, m.Reply, m.Data = nocopy.String(c.bytes[start:split]), nocopy.String(c.bytes[split:][:placeBytes]), slices.Clip(c.bytes[split+placeBytes:])
}

// send hands over the open chunk, unless it is empty.
func (t *topicReader) send(ctx context.Context) {
	sent := t.open
	if len(sent.messages)+len(sent.refused) == 0 {
		return
	}
	select {
	case t.chunks <- sent:
	case <-ctx.Done():
	}
	select {
	case c := <-t.spare:
		// Another core has read this memory. One long write takes it back far sooner than a short write for each line would.
		clear(c.messages)
		clear(c.bytes)
		t.open = chunk{messages: c.messages[:0], bytes: c.bytes[:0]}
	default:
		t.open = chunk{messages: make([]nats.Msg, 0, len(sent.messages)), bytes: make([]byte, 0, len(sent.bytes)*17/16)}
	}
}

// prefetch takes the next chunk if that is ready, which lets the reader go on. An ingress calls it as it runs out of lines, so the
// reader gets that core. If it started with the round, it would keep the egress from running beside the ingress on two cores.
func (t *topicReader) prefetch() {
	if len(t.next) > 0 {
		return
	}
	select {
	case c, more := <-t.chunks:
		if more {
			t.next <- c
		}
	default:
	}
}

// nextChunks returns the channel that gives the chunk after the current one.
func (t *topicReader) nextChunks() <-chan chunk {
	if len(t.next) > 0 {
		return t.next
	}
	return t.chunks
}

func (t *topicReader) watermark() ring.Time { return *t.latest - t.lateness }

// nextTime returns the time of the next line of a reader that is merged with others, or -1 if that is not read yet.
func (t *topicReader) nextTime() ring.Time {
	if t.taken == len(t.current.times) {
		return -1
	}
	return t.current.times[t.taken]
}

// recycle takes back a chunk whose round is over.
func (t *topicReader) recycle(c chunk) {
	select {
	case t.spare <- c:
	default:
	}
}
