package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/executor"
)

// tablesFile holds the tables of some graphs. Its memory is freed once it is closed and no child maps it.
type tablesFile struct {
	*os.File
	bytes int
	refs  atomic.Int32 // the graphs that are not retired, and the calls that are handing it to a child
}

func (f *tablesFile) unref() {
	if f.refs.Add(-1) == 0 {
		_ = f.Close() // it is memory, so nothing can be lost
	}
}

// version is a graph that a session can start.
type version struct {
	layout *executor.Layout
	tables *tablesFile
}

// add makes one copy of the stages' tables.
func (s *session) add(stages []executor.Stage) error {
	layouts, file, bytes, err := child.LayOut(stages, executor.TableSet{RingsInImage: s.Blocks == 0})
	if err != nil {
		return err
	}
	tables := &tablesFile{File: file, bytes: child.WholePages(bytes)}
	tables.refs.Store(1)
	defer tables.unref()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.versions == nil {
		return errors.New("the backend was closed")
	}
	for i, stage := range stages {
		if _, known := s.versions[stage.Graph]; !known {
			tables.refs.Add(1)
			s.versions[stage.Graph] = version{layouts[i], tables}
		}
	}
	return nil
}

// acquire returns a graph's version. The caller must unref its tables.
func (s *session) acquire(g *executor.Graph) (version, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v, known := s.versions[g]
	if !known {
		return v, executor.ErrUnknownGraph
	}
	v.tables.refs.Add(1)
	return v, nil
}

func (s *session) Revise(_ context.Context, revisions []executor.Revision) error {
	var stages []executor.Stage
	for _, r := range revisions {
		if err := r.From.CheckSwap(r.To); err != nil {
			return err
		}
		stages = append(stages, executor.Stage{Graph: r.To})
	}
	return s.add(stages)
}

func (s *session) Retire(g *executor.Graph) {
	s.mu.Lock()
	v, known := s.versions[g]
	delete(s.versions, g)
	if s.mu.Unlock(); known {
		v.tables.unref()
	}
}

func (s *session) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.versions {
		v.tables.unref()
	}
	s.versions = nil
	return nil
}

// mapper has a child map and unmap files of tables, as Launch::serve in host.h describes. That thread runs no kernel.
type mapper struct {
	sync.Mutex // held from a request to its reply
	process    *child.Process
	socket     *os.File // it carries the files
}

// newSocketPair returns the two ends of a mapper's socket.
func newSocketPair() (own, childEnd *os.File, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("making the executor's socket: %w", err)
	}
	return os.NewFile(uintptr(ends[0]), "tables"), os.NewFile(uintptr(ends[1]), "tables"), nil
}

// load has the child map a version's tables. It ignores the end of ctx, because giving up on a reply kills the child.
func (m *mapper) load(ctx context.Context, v version) (child.Data, error) {
	m.Lock()
	defer m.Unlock()
	if err := unix.Sendmsg(int(m.socket.Fd()), []byte{0}, unix.UnixRights(int(v.tables.Fd())), nil, unix.MSG_NOSIGNAL); err != nil {
		return child.Data{}, fmt.Errorf("sending tables to the native executor: %w", cmp.Or(m.process.Ended(), err))
	}
	var distance *int64
	if err := m.process.Ask(context.WithoutCancel(ctx), []int{v.tables.bytes}, &distance); err != nil {
		return child.Data{}, err
	}
	if distance == nil {
		return child.Data{}, fmt.Errorf("%w: the native executor could not map %d MiB of tables beside its own", executor.ErrNoSwap, v.tables.bytes>>20)
	}
	return m.data(ctx, v, *distance), nil
}

// data describes a version whose tables the child has mapped.
func (m *mapper) data(ctx context.Context, v version, distance int64) child.Data {
	request := []int64{int64(v.tables.bytes), distance}
	return child.Data{Layout: v.layout, Distance: distance, Release: func() {
		m.Lock()
		defer m.Unlock()
		if m.process.Ended() == nil {
			_ = m.process.Call(context.WithoutCancel(ctx), request) // it fails only if the child is gone, with all its memory
		}
	}}
}

// close must follow the child's end, which ends any request.
func (m *mapper) close() error {
	m.Lock()
	defer m.Unlock()
	return m.socket.Close()
}
