package plan

import (
	"cmp"
	"slices"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/topics"
)

// ForFiles is a pipeline as it runs on files, in one process and with no server. It gives the same results:
//
//   - Each stage has one partition, with room for the keys of all that the pipeline file asks for.
//   - Every topic is JSON, and each result is a message of its own, with no stamp. A protobuf input keeps its message, for its names and zeros.
//   - Nothing is a request. A topic that only replies has its own name for a subject.
//   - Each stage announces how far its event_time inputs have got.
type ForFiles struct {
	*Plan
	Reference []string // the topics that the other inputs wait for; see [Stage.LoadsFirst]
}

// LoadForFiles is like [Load]. It refuses all that Load does, and has the same warnings.
func LoadForFiles(path string, opts Options) (*ForFiles, error) {
	written, err := Load(path, opts)
	if err != nil {
		return nil, err
	}
	f, partitions := &ForFiles{}, map[string]int{}
	budget := cmp.Or(opts.MemoryBudget, defaultMemoryBudget)
	for _, stage := range written.Stages {
		partitions[stage.Name], opts.MemoryBudget = stage.Partitions, max(opts.MemoryBudget, budget*int64(stage.Partitions))
		for i := range stage.Inputs {
			if in := &stage.Inputs[i]; in.Lookup != nil || stage.LoadsFirst(i) {
				f.Reference = append(f.Reference, in.Name())
			}
		}
	}
	warnings := written.Warnings // the last use, so that its tables can be freed
	opts.WithoutJetStream, opts.rewrite = true, func(file *config.Pipeline) { rewriteForFiles(file, partitions) }
	if f.Plan, err = Load(path, opts); err != nil {
		return nil, err
	}
	f.Warnings = warnings
	for _, link := range f.Links {
		link.Requests = false
	}
	for _, stage := range f.Stages {
		// Files are read in pieces, so a small max_held would make records late.
		stage.Timing.MaxHeld = max(stage.Timing.MaxHeld, defaultMaxHeld) * int64(partitions[stage.Name])
		if err := stage.adaptToFiles(); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func rewriteForFiles(file *config.Pipeline, partitions map[string]int) {
	for _, stage := range file.Stages {
		stage.Partitions = config.Value[int]{}
	}
	for _, k := range file.Kernels {
		k.MaxKeys.V = min(k.MaxKeys.V*partitions[cmp.Or(k.Stage.V, defaultStage)], maxKeys)
	}
	for _, t := range file.Topics {
		t.Codec, t.Batch = config.Value[string]{}, config.Value[int]{}
		if slices.ContainsFunc(file.Kernels, func(k *config.Kernel) bool {
			return slices.ContainsFunc(k.Publishes.V, func(b config.Binding) bool { return b.Topic.V == t.Name.V })
		}) {
			t.Records, t.Proto = config.Value[string]{}, config.Value[config.Proto]{}
		}
	}
}

func (s *Stage) adaptToFiles() error {
	s.Timing.Announces = s.readsEventTime()
	for i := range s.Inputs {
		in := &s.Inputs[i]
		in.Mapping, in.Replies, in.OneRecord, in.OnePartitionOf = nil, false, false, nil
	}
	for i := range s.Outputs {
		out := &s.Outputs[i]
		if out.Stamp, out.Reply = false, false; out.Subject != nil {
			continue
		}
		name, err := topics.Parse(out.Topic)
		if err == nil {
			out.Subject, err = name.Output(nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// InputTopics returns the names of the topics that are read from outside, in the file's order.
func (p *Plan) InputTopics() (names []string) {
	for _, t := range p.Topics {
		reads := func(s *Stage) bool {
			return slices.ContainsFunc(s.Inputs, func(in Input) bool { return in.Name() == t.Name })
		}
		if slices.ContainsFunc(p.Stages, reads) {
			names = append(names, t.Name)
		}
	}
	return names
}
