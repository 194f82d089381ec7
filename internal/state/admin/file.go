package admin

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

const (
	maxLineBytes  = 256 << 20 // the largest state is 4 MiB
	maxLineErrors = 20
)

// File is a file of state, every line of which fits a plan.
type File struct {
	name string
	plan *plan.Plan

	// The keys of each kernel that the file names, in the file's order, with their expiry as it was written.
	kernels map[string]*fileKernel

	positions map[uint64]int // each as_of, and the first line that has it
}

// fileKernel is the state that a file gives one kernel.
type fileKernel struct {
	*snapshot.Kernel
	stage            *plan.Stage
	lines            map[string]int // each key's line number
	keysPerPartition []int
}

// ReadFile reads JSON Lines by the layouts of p's kernels. name is what errors call the file.
// If lines are wrong, the error is a [config.Errors].
func ReadFile(p *plan.Plan, name string, r io.Reader) (*File, error) {
	f := &File{name: name, plan: p, kernels: map[string]*fileKernel{}, positions: map[uint64]int{}}
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLineBytes)
	var errs lineErrors
	number := 0
	for len(errs.list) < maxLineErrors && lines.Scan() {
		number++
		// Files that were joined may each have begun with a byte-order mark.
		if text := bytes.Trim(lines.Bytes(), " \t\r\ufeff"); len(text) > 0 {
			errs.add(name, number, f.addLine(text, number))
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		errs.add(name, number+1, fmt.Errorf("the line is longer than %d MiB; write one key on each line", maxLineBytes>>20))
	} else if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	if err := errs.err(); err != nil {
		return nil, err
	}
	return f, nil
}

// Empty reports that the file has no keys.
func (f *File) Empty() bool { return len(f.kernels) == 0 }

func (f *File) addLine(text []byte, number int) error {
	l, err := parseLine(text)
	if err != nil {
		return err
	}
	k, err := f.kernel(l.kernel)
	if err != nil {
		return err
	}
	if first := k.lines[string(l.key)]; first != 0 {
		return fmt.Errorf("kernel %s has the key %q on line %d too; keep one", k.Name, l.key, first)
	}
	index := k.stage.PartitionOf(l.key)
	if k.keysPerPartition[index] == k.MaxKeys {
		return fmt.Errorf("kernel %s gets more keys in partition %d than its max_keys, %d; raise that", k.Name, index, k.MaxKeys)
	}
	k.lines[string(l.key)] = number
	k.keysPerPartition[index]++
	if l.asOf != nil {
		f.positions[*l.asOf] = cmp.Or(f.positions[*l.asOf], number)
	}
	if err := (&jsonReader{l.state}).value("state", k.Layout, k.Add(l.key, l.expires).State()); err != nil {
		return fmt.Errorf("kernel %s: %w", k.Name, err)
	}
	return nil
}

func (f *File) kernel(name string) (*fileKernel, error) {
	if k := f.kernels[name]; k != nil {
		return k, nil
	}
	var known []string
	for _, st := range f.plan.Stages {
		for _, k := range snapshot.Empty(st.Graph).Kernels {
			switch known = append(known, k.Name); {
			case k.Name != name:
			case k.Layout == nil:
				return nil, fmt.Errorf("kernel %s has no state in this code; remove its lines, and add --drop %[1]s", name)
			default:
				f.kernels[name] = &fileKernel{Kernel: &k, stage: st, lines: map[string]int{}, keysPerPartition: make([]int, st.Partitions)}
				return f.kernels[name], nil
			}
		}
	}
	return nil, fmt.Errorf("pipeline %s has no kernel %q (if it was removed, delete its lines and add --drop); %s", f.plan.Name, name, suggest.Instead(name, known))
}

// checkFresh refuses a file that was exported at other positions than those that are stored.
func (f *File) checkFresh(stored []uint64) error {
	for _, position := range slices.Sorted(maps.Keys(f.positions)) {
		if !slices.Contains(stored, position) {
			return config.Errors{{Pos: config.Pos{File: f.name, Line: f.positions[position], Column: 1}, Message: fmt.Sprintf(
				"this state is as of log position %d, which is not where the pipeline stopped, so what it has done since would be lost; export again, or add --stale to load it all the same", position)}}
		}
	}
	return nil
}

// lineErrors collects a file's errors. It lists each message once, since a field that has changed is wrong on every line.
type lineErrors struct {
	list    config.Errors
	repeats map[string]int
}

func (m *lineErrors) add(file string, line int, err error) {
	if err == nil {
		return
	}
	if m.repeats == nil {
		m.repeats = map[string]int{}
	}
	message := err.Error()
	if m.repeats[message]++; m.repeats[message] == 1 {
		m.list = append(m.list, config.Error{Pos: config.Pos{File: file, Line: line, Column: 1}, Message: message})
	}
}

func (m *lineErrors) err() error {
	for i := range m.list {
		if e := &m.list[i]; m.repeats[e.Message] > 1 {
			e.Message += fmt.Sprintf(" (on %d lines)", m.repeats[e.Message])
		}
	}
	if len(m.list) >= maxLineErrors {
		m.list[len(m.list)-1].Message += " (the lines after this one were not checked)"
	}
	return m.list.Err()
}
