package plan

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model"
	"github.com/ringbus/ringbus/internal/record/table"
)

// roomyQueue is the input queue of a search that has room for the longest vectors. By the size of those it would hold too few
// queries to fill the tiles of many cores.
const roomyQueue = "1024"

// searchParams is the parameters of search. They are zero for nearest.
type searchParams struct {
	best, dimensions int
	metric           model.Metric
}

// fromTable makes the stock kernel search or nearest, which template describes, from an entry's parameters and table.
// Both become part of its program, so the kernel that runs has neither. Vectors that follow a topic are a lookup.
func (b *builder) fromTable(k *kernelNode, template *lang.Signature) *lang.Kernel {
	before := len(b.errs)
	k.signature = template
	defer func() { k.signature, k.Params.V, k.Tables.V = nil, nil, nil }()
	p := b.searchParams(k)
	field := template.Tables[0]
	if at := slices.IndexFunc(k.Lookups, func(l config.Lookup) bool { return l.Name.V == field.Name }); at >= 0 && !isTableFile(k.Lookups[at]) {
		b.checkLiveVectors(k, k.Lookups[at])
		if len(b.errs) > before {
			return nil
		}
		return b.liveSearch(k, p)
	}
	if at := slices.IndexFunc(k.Lookups, func(l config.Lookup) bool { return l.Name.V != field.Name }); at >= 0 {
		b.unknownMember(template.Name, "table", k.Lookups[at].Name, []string{field.Name})
		return nil
	}
	entry := b.tableFiles(k)[0]
	file := entry.File
	k.Lookups = nil
	if len(template.Params) > 0 && slices.ContainsFunc(b.topics, func(t *topic) bool { return t.Name.V == file.V }) {
		b.errorf(file.Pos, "%q is a topic, and not a file; write vectors: {topic: %[1]s}", file.V)
	}
	if len(b.errs) > before || !file.Set() {
		return nil
	}
	k.tableID = fmt.Sprint(b.tableKey(field, entry))
	return b.useModel(k, fmt.Sprintf("%s %q %v", template.Name, k.tableID, p), func() *model.Model {
		t := b.fitTable(template, field, file, b.readTable(field, entry)) // its own, since the model changes it
		if t == nil {
			return nil
		}
		if p.dimensions != 0 && p.dimensions != t.Cols {
			b.errorf(findEntry(k.Params.V, "dimensions").Pos, "dimensions is %d, but the rows of %s have %d values; remove it", p.dimensions, file.V, t.Cols)
			return nil
		}
		m, err := b.buildSearch(k.tableID, t, p.best, p.metric)
		if err != nil {
			b.errorf(file.Pos, "table %s: %v", field.Name, err)
			return nil
		}
		return m
	})
}

func (b *builder) searchParams(k *kernelNode) searchParams {
	before, fields := len(b.errs), k.signature.Params
	values := b.params(k)
	if len(fields) == 0 || len(b.errs) > before {
		return searchParams{}
	}
	number := func(i int) int { return int(binary.LittleEndian.Uint64(values[fields[i].Offset:])) }
	text := values[fields[1].Offset:]
	p := searchParams{best: number(0), dimensions: number(2), metric: model.Metric(text[1:][:text[0]])}
	if err := p.metric.Check(); err != nil {
		b.errorf(findEntry(k.Params.V, "metric").Pos, "parameter %v", err)
	}
	return p
}

// checkLiveVectors refuses a map under vectors unless it gives search a topic.
func (b *builder) checkLiveVectors(k *kernelNode, entry config.Lookup) {
	for _, p := range k.Tables.V {
		b.unknownMember(k.signature.Name, "table", p.Key, []string{entry.Name.V})
	}
	switch {
	case entry.File.Set() || !entry.Topic.Set() && !k.Faulty:
		b.errorf(entry.Name.Pos, "write vectors: FILE, with a .npy or CSV file, or for search vectors: {topic: TOPIC}")
	case len(k.signature.Params) == 0:
		b.errorf(entry.Name.Pos, "the vectors of nearest cannot follow a topic; write use: search, with params: {k: 1}")
	}
}

func (b *builder) liveSearch(k *kernelNode, p searchParams) *lang.Kernel {
	def := b.useModel(k, fmt.Sprintf("live search %v", p), func() *model.Model {
		m, err := model.LiveSearch(p.dimensions, p.best, p.metric)
		if err != nil {
			b.errorf(k.Use.Pos, "search: %v", err)
			return nil
		}
		return m
	})
	if def != nil && p.dimensions == 0 {
		def.Settings = lang.Settings{"input_queue": {roomyQueue}}
	}
	return def
}

// buildSearch makes search or, if there is no metric, nearest.
func (b *builder) buildSearch(id string, t *table.Table, best int, metric model.Metric) (*model.Model, error) {
	if metric != "" {
		return model.Search(t, best, metric)
	}
	if b.file.Durable.V {
		b.nearestTables[id] = describeTable(t)
	}
	return model.Nearest(t)
}
