package plan

import (
	"encoding/binary"
	"fmt"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model"
	"github.com/ringbus/ringbus/internal/record/table"
)

// fromTable makes the stock kernel search or nearest, which template describes, from an entry's parameters and table.
// Both become part of its program, so the kernel that runs has neither.
func (b *builder) fromTable(k *kernelNode, template *lang.Signature) *lang.Kernel {
	before := len(b.errs)
	k.signature = template
	params, file := b.params(k), b.tableFiles(k)[0]
	var best int
	var metric model.Metric
	if len(template.Params) > 0 && len(b.errs) == before {
		text := params[template.Params[1].Offset:]
		best, metric = int(binary.LittleEndian.Uint64(params)), model.Metric(text[1:][:text[0]])
		if err := metric.Check(); err != nil {
			b.errorf(findEntry(k.Params.V, "metric").Pos, "parameter %v", err)
		}
	}
	if k.signature, k.Params.V, k.Tables.V = nil, nil, nil; len(b.errs) > before || !file.Set() {
		return nil
	}
	path := locate(b.dir, file.V)
	k.tablePath = path
	return b.useModel(k, fmt.Sprintf("%s %q %d %s", template.Name, path, best, metric), func() *model.Model {
		t := b.readTable(template.Tables[0], file) // its own, since the model changes it
		if t == nil || !b.checkColumns(template, template.Tables[0], file, t) {
			return nil
		}
		m, err := b.buildSearch(path, t, best, metric)
		if err != nil {
			b.errorf(file.Pos, "table %s: %v", template.Tables[0].Name, err)
			return nil
		}
		return m
	})
}

// buildSearch makes search or, if there is no metric, nearest.
func (b *builder) buildSearch(path string, t *table.Table, best int, metric model.Metric) (*model.Model, error) {
	if metric != "" {
		return model.Search(t, best, metric)
	}
	if b.file.Durable.V {
		b.nearestTables[path] = describeTable(t)
	}
	return model.Nearest(t)
}
