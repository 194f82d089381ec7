// Package nexmark holds five queries of the Nexmark benchmark, each as a pipeline and a file of kernels.
// It embeds them, so that "worker bench" measures these same files.
package nexmark

import (
	"embed"
	"errors"
	"sync"

	"github.com/ringbus/ringbus/examples/nexmark/generator"
	"github.com/ringbus/ringbus/ringkernel"
)

// Files holds NAME.yaml and NAME.go for each query.
//
//go:embed q?.yaml q?.go
var Files embed.FS

// Query is one of the pipelines.
type Query struct {
	Name, Title string
	Inputs      []string // the subjects that it reads
}

// Results returns the subject of the query's results.
func (q Query) Results() string { return "nexmark.results." + q.Name }

// Queries lists them all.
var Queries = []Query{
	{"q3", "local items", []string{generator.Persons, generator.Auctions}},
	{"q4", "average closing price", []string{generator.Auctions, generator.Bids}},
	{"q5", "hot items", []string{generator.Bids}},
	{"q7", "highest bid", []string{generator.Bids}},
	{"q8", "new sellers", []string{generator.Persons, generator.Auctions}},
}

// Register compiles the kernels into this program, so that they also run on the go backend.
var Register = sync.OnceValue(func() error {
	register := func(name, file string, handlers ...ringkernel.Handler) error {
		source, err := Files.ReadFile(file)
		if err != nil {
			return err
		}
		return ringkernel.Register(name, file, source, handlers...)
	}
	return errors.Join(
		register("local_items", "q3.go", ringkernel.Stateful((*LocalItems).OnPerson), ringkernel.Stateful((*LocalItems).OnAuction)),
		register("closing_price", "q4.go", ringkernel.Stateful((*ClosingPrice).OnAuction), ringkernel.Stateful((*ClosingPrice).OnBid), ringkernel.Tick((*ClosingPrice).Tick)),
		register("category_average", "q4.go", ringkernel.Stateful((*CategoryAverage).OnSale), ringkernel.Tick((*CategoryAverage).Tick)),
		register("count_bids", "q5.go", ringkernel.Stateful((*CountBids).OnBid), ringkernel.Tick((*CountBids).Tick)),
		register("hot_items", "q5.go", ringkernel.Stateful((*HotItems).OnCount), ringkernel.Tick((*HotItems).Tick)),
		register("highest_bid", "q7.go", ringkernel.Stateful((*HighestBid).OnBid), ringkernel.Tick((*HighestBid).Tick)),
		register("new_sellers", "q8.go", ringkernel.Stateful((*NewSellers).OnPerson), ringkernel.Stateful((*NewSellers).OnAuction), ringkernel.Tick((*NewSellers).Tick)),
	)
})
