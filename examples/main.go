// Command examples runs one of the pipelines in this folder on an embedded NATS
// server, feeds it as a client would, and prints the results.
//
//	go run ./examples fraud|plant|bearing|options|orders|nexmark/q3|nexmark/q4|nexmark/q5|nexmark/q7|nexmark/q8
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/examples/nexmark"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/tools/demo"
	"github.com/ringbus/ringbus/internal/worker"
)

// clients holds, for the pipeline NAME/NAME.yaml or FOLDER/NAME.yaml, what feeds it and prints its results.
var clients = map[string]func(*demo.Session, io.Writer){
	"fraud":   fraud,
	"plant":   plant,
	"bearing": bearing,
	"options": options,
	"orders":  orders,
}

// buckets holds the KV buckets of the pipelines that read any.
var buckets = map[string][]demo.Bucket{"fraud": {merchants}}

func init() {
	for _, q := range nexmark.Queries {
		clients["nexmark/"+q.Name] = nexmarkQuery(q)
	}
}

func main() {
	backend := worker.Auto
	flag.Var(&backend, "backend", "where kernels run: auto, cuda, native or go")
	flag.Parse()
	if err := run(context.Background(), strings.Join(flag.Args(), " "), backend, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func folderOf(name string) string {
	folder, _, _ := strings.Cut(name, "/")
	return filepath.Join("examples", folder)
}

func run(ctx context.Context, name string, backend worker.Backend, out io.Writer) error {
	client, ok := clients[name]
	if !ok {
		names := slices.Sorted(maps.Keys(clients))
		return fmt.Errorf("usage: go run ./examples [-backend NAME] %s", strings.Join(names, "|"))
	}
	if err := nexmark.Register(); err != nil {
		return err
	}
	p, err := plan.Load(filepath.Join(folderOf(name), path.Base(name)+".yaml"), plan.Options{LookupEnv: os.LookupEnv})
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%w; run the examples from the root of the repository", err)
	}
	if err != nil {
		return err
	}
	session, err := demo.Open(ctx, p, backend, buckets[name]...)
	if err != nil {
		return err
	}
	client(session, out)
	if err := session.Close(); err != nil {
		return err
	}
	counts := session.Worker.Counts()
	fmt.Fprintf(out, "\n%d in, %d out, %d dead, %d dropped, on the %s backend\n",
		counts.In, counts.Out, counts.Dead, counts.Dropped, session.Worker.Backend())
	return nil
}
