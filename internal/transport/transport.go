// Package transport holds the three interfaces through which a partition reaches the outside: a [Source]
// of input, a [Sink] for results, and a [Recovery] that decides what a failure costs. A partition never
// asks which transport it has. Package core implements them on core NATS, and package durable on a
// JetStream log.
//
// A partition calls them in this order:
//
//	Recovery.Resume, Source.Open           once, at the start
//	Source.Next, Await and Buffer          from the ingress's goroutine
//	the Sink's methods                     from the egress's goroutine
//	Recovery.Recover, Recovery.Resume      for each executor that is replaced, while neither goroutine runs
//	Source.Stop, Recovery.Close            once, at the end
package transport

import (
	"context"

	"github.com/ringbus/ringbus/bus"
)

// Transport connects one partition, for one run.
type Transport struct {
	Source   Source
	Sink     Sink
	Recovery Recovery
}

// Controls is what a source may ask of the partition that it feeds.
type Controls struct {
	Ready   func()                      // says that every input is being read
	Abort   func(error)                 // ends the run at once
	Drain   func(context.Context) error // ends the run once all input that was taken has its results
	Restart func(context.Context) error // replaces the executor, and keeps its state
	Barrier func(context.Context) error // waits until all that Next can give now has gone to the sink
	Quiesce func(context.Context) error // also waits for the feedback that this causes
}

// AbortOnClose ends the run if conn closes for good before ctx ends. It does not wait.
func (c Controls) AbortOnClose(ctx context.Context, conn *bus.Conn) {
	go func() {
		select {
		case <-conn.Done():
			c.Abort(conn.Err())
		case <-ctx.Done():
		}
	}()
}
