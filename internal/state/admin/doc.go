// Package admin reads and changes what a durable pipeline has stored: its state, as JSON Lines
// or spread over another number of partitions, and its dead letters. It needs no running worker.
package admin
