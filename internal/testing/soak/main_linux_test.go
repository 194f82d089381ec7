// Package soak runs a durable pipeline in real processes through seeded faults, and compares what it stores with undisturbed runs.
//
//	go test ./internal/testing/soak                                  each kind of fault once
//	go test ./internal/testing/soak -faults 1000 -clusters 4 -v -timeout 1h
//	go test ./internal/testing/soak -run Guard -mutant -v            it must fail without the commit guard
//
// A seed fixes the inputs and the faults, but not their timing. With an even one, the inputs come from a user's stream.
// With -artifacts, the servers' stores and all logs are kept.
// The first stage runs on the last backend of RINGBUS_TEST_BACKENDS, and the second stage on the first.
package soak

import (
	"context"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/ringkernel"
)

const (
	lease = time.Second
	tick  = 300 * time.Millisecond

	logStream, usersStream = "RING_soak", "PAYMENTS"

	// Four workers that may each own two partitions of a stage can do without two of them.
	workerCount, maxPartitions = 4, 2
)

var partitions = map[string]int{"first": 3, "second": 2}

// pipeline reads its inputs from the stream source, which may be its own log.
func pipeline(source, firstBackend, secondBackend string, replicas int) string {
	from := ""
	if source != logStream {
		from = ", stream: " + source
	}
	return fmt.Sprintf(`
name: soak
durable: true
lease: %s
storage: {replicas: %d}
topics:
  payments: {subject: "payments.{key}"%s}
  entries:  {subject: "entries.{key}"}
  timings:  {subject: "timings.{key}", batch: 4}
  pooled:   {}
  audits:   {subject: "audits.{key}", batch: 3}
  windows:  {subject: "windows.{key}"}
kernels:
  book:  {use: book, stage: first, subscribes: [payments], publishes: {entries: entries, timings: timings, pooled: pooled}, max_keys: 1024}
  audit: {use: audit, stage: second, subscribes: [entries], publishes: [audits], max_keys: 1024}
  pool:  {use: pool, stage: second, subscribes: [pooled], publishes: [windows], max_keys: 1024, tick: %s}
stages:
  first:  {partitions: %d, backend: %s}
  second: {partitions: %d, backend: %s}
`, lease, replicas, from, tick, partitions["first"], firstBackend, partitions["second"], secondBackend)
}

//go:embed kernels_test.go
var kernelSource []byte

// roleVariable makes the test binary a server or a worker, so the soak needs no other program.
const roleVariable = "SOAK_ROLE"

func TestMain(m *testing.M) {
	err := errors.Join(
		ringkernel.Register("book", "kernels.go", kernelSource, ringkernel.Stateful((*Book).OnPayment)),
		ringkernel.Register("audit", "kernels.go", kernelSource, ringkernel.Stateful((*Audit).OnEntry)),
		ringkernel.Register("pool", "kernels.go", kernelSource, ringkernel.Stateful((*Pool).OnEntry), ringkernel.Tick((*Pool).Tick)),
	)
	switch role := os.Getenv(roleVariable); {
	case err != nil:
	case role == "server":
		err = serverMain(os.Args[1:])
	case role == "worker":
		err = workerMain(os.Args[1], os.Args[2])
	default:
		m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serverMain(arguments []string) error {
	opts, err := server.ConfigureOptions(flag.NewFlagSet("", flag.ContinueOnError), arguments, nil, nil, nil)
	if err != nil {
		return err
	}
	s, err := server.NewServer(opts)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	return nil
}

// workerMain is "worker run". Once it is ready, it prints how many partitions it owns whenever that changes.
func workerMain(servers, pipeline string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	p, err := plan.Parse("soak.yaml", []byte(pipeline), plan.Options{})
	if err != nil {
		return err
	}
	n, err := worker.Start(ctx, p, worker.Options{
		Server: servers, Backend: worker.Auto, MaxPartitions: maxPartitions, Log: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	if err != nil {
		return err
	}
	go func() {
		for printed, ticks := -1, time.Tick(lease/10); ; <-ticks {
			owned := 0
			for _, s := range n.Stages() {
				owned += len(s.Owned)
			}
			if owned != printed {
				fmt.Printf(ownsFormat+"\n", owned)
				printed = owned
			}
		}
	}()
	return n.Wait(ctx)
}

const ownsFormat = "owns %d partitions"
