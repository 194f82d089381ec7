package durable

import (
	"errors"
	"fmt"
)

var (
	// ErrSuperseded says that someone else has committed in a partition's place.
	ErrSuperseded = errors.New("another worker has committed in this partition's place")
	// ErrLoss is what each halt wraps whose cause is that something stored is gone.
	ErrLoss = errors.New("stored data is lost")
	// ErrFull is what a halt wraps when the stream has no room left.
	ErrFull = errors.New("the stream is full")
)

// lost returns a halt for something that is gone. cost says what going on without it would mean.
func lost(what, cost string) error {
	return fmt.Errorf("%w: %s. Restore it from a backup, or run once with --accept-loss, and %s", ErrLoss, what, cost)
}

func (s *Store) streamGone() error {
	return lost(fmt.Sprintf("stream %s was deleted", s.name), "the pipeline goes on from its latest snapshots. "+s.afresh())
}

func (s *Store) commitGone(p Partition) error {
	return lost(fmt.Sprintf("stream %s no longer holds the latest commit of %s, so it was purged or made anew", s.name, p),
		"the partition goes on from its latest snapshot. "+s.afresh())
}

func (s *Store) afresh() string {
	return fmt.Sprintf("To start afresh, delete both the stream and the object store %s", s.name)
}
