// Package admin is behind the `worker ctl` commands that read and change what a durable pipeline has stored.
// It exports and imports state as JSON Lines, moves keys to another number of partitions, and lists and resends dead letters.
//
// It needs no running worker. An export that is imported again gives the same bits. A rewrite changes
// each stage whole or not at all, and a resend stores each letter once, however often it is killed and repeated.
package admin
