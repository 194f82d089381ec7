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
	"github.com/ringbus/ringbus/ringkernel/ring"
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
	times            []ring.Time    // each entry's event time at the export, or zero
	keysPerPartition []int
}

// ReadFile reads JSON Lines by the layouts of p's kernels. name is what errors call the file.
// If lines are wrong, the error is a [config.Errors].
func ReadFile(p *plan.Plan, name string, r io.Reader) (*File, error) {
	f := &File{name: name, plan: p, kernels: map[string]*fileKernel{}, positions: map[uint64]int{}}
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLineBytes)
	var errs config.Errors
	repeats := map[string]int{} // each message is listed once, since a field that has changed is wrong on every line
	number := 0
	for len(errs) < maxLineErrors && lines.Scan() {
		number++
		if err := f.addLine(lines.Bytes(), number); err != nil {
			if repeats[err.Error()]++; repeats[err.Error()] == 1 {
				errs = append(errs, f.errorAt(number, err.Error()))
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		errs = append(errs, f.errorAt(number+1, fmt.Sprintf("the line is longer than %d MiB; write one key on each line", maxLineBytes>>20)))
	} else if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", name, err)
	}
	for i, e := range errs {
		if repeats[e.Message] > 1 {
			errs[i].Message += fmt.Sprintf(" (on %d lines)", repeats[e.Message])
		}
	}
	if len(errs) >= maxLineErrors {
		errs[len(errs)-1].Message += " (the lines after this one were not checked)"
	}
	if err := errs.Err(); err != nil {
		return nil, err
	}
	return f, nil
}

// Empty reports that the file has no keys.
func (f *File) Empty() bool { return len(f.kernels) == 0 }

func (f *File) addLine(text []byte, number int) error {
	text = bytes.Trim(text, " \t\r\ufeff") // files that were joined may each have begun with a byte-order mark
	if len(text) == 0 {
		return nil
	}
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
	k.lines[string(l.key)], k.times = number, append(k.times, l.time)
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
			return config.Errors{f.errorAt(f.positions[position], fmt.Sprintf("this state has as_of %d, which is not where the pipeline stopped, "+
				"so what it has done since would be lost; export again, or add --stale to load it all the same", position))}
		}
	}
	return nil
}

func (f *File) errorAt(line int, message string) config.Error {
	return config.Error{Pos: config.Pos{File: f.name, Line: line, Column: 1}, Message: message}
}
