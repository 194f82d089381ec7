package durable

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/text/quantity"
)

const (
	streamIDKey = "ringbus.id"

	codeSubjectsOverlap jetstream.ErrorCode = 10065
	codeNotClustered    jetstream.ErrorCode = 10074
)

// openStream leaves a new stream without its inputs' subjects, so that reference data can be stored ahead of them.
func (s *Store) openStream(ctx context.Context) error {
	m, err := s.readManifest(ctx)
	if err != nil {
		return err
	}
	s.learnRoutes(m)
	find := func(patience time.Duration) (err error) {
		s.stream, err = insist(ctx, s, patience, func(ctx context.Context) (jetstream.Stream, error) { return s.js.Stream(ctx, s.name) })
		return err
	}
	if err = find(secondLook * time.Duration(min(len(m.Stages), 1))); errors.Is(err, jetstream.ErrStreamNotFound) {
		if len(m.Stages) > 0 && !s.opts.AcceptLoss {
			return s.streamGone()
		}
		config := s.settings(jetstream.StreamConfig{Name: s.name, Description: "The log of a Ringbus pipeline"}, 0, false)
		if err := s.create(ctx, "stream "+s.name, func(ctx context.Context) error { _, err := s.js.CreateStream(ctx, config); return err }); err != nil {
			return err
		}
		err = find(secondLook)
	}
	if err != nil {
		return err
	}
	switch info := s.stream.CachedInfo(); {
	case info.Config.Retention != jetstream.LimitsPolicy || info.Config.DenyPurge || info.Config.NoAck || info.Config.SubjectTransform != nil:
		return fmt.Errorf("stream %s exists with settings that Ringbus cannot use: it needs limits retention, acknowledgements, purging, and no transform of subjects. "+
			"Delete it, or give the pipeline another name", s.name)
	case info.Config.AllowDirect || !info.Config.AllowAtomicPublish || s.streamID() == "" || !slices.Contains(info.Config.Subjects, s.logPrefix()+">"):
		if err := s.reconfigure(ctx); err != nil {
			return err
		}
		return find(secondLook)
	}
	return nil
}

func (s *Store) streamID() string { return s.stream.CachedInfo().Config.Metadata[streamIDKey] }

// reserve is the room beyond max_bytes in which partitions work off their inputs once the stream takes no more.
func (s *Store) reserve() int64 { return s.storage.MaxBytes/4 + 1<<20 }

// roomy reports that a stream of some size is far enough below max_bytes to take inputs again.
func (s *Store) roomy(bytes uint64) bool {
	return s.storage.MaxBytes == 0 || int64(bytes) < s.storage.MaxBytes/4*3
}

// settings returns a stream's configuration with all that Ringbus relies on. The rest stays the operator's.
func (s *Store) settings(c jetstream.StreamConfig, bytes uint64, capture bool) jetstream.StreamConfig {
	c.Subjects = append([]string{s.logPrefix() + ">"}, s.storage.Results...)
	if capture {
		c.Subjects = append(c.Subjects, s.captured()...)
	}
	switch want := s.storage.MaxBytes; {
	case want == 0:
		c.MaxBytes = -1
	case capture || bytes == 0:
		c.MaxBytes = want
	case int64(bytes) <= want || c.MaxBytes > 0 && c.MaxBytes < want+s.reserve():
		c.MaxBytes = want + s.reserve()
	} // or else it stays: the server would meet a lower limit by deleting messages
	c.Replicas, c.AllowAtomicPublish, c.Discard = s.storage.Replicas, true, jetstream.DiscardNew
	c.MaxAge, c.MaxMsgs, c.MaxMsgsPerSubject, c.MaxMsgSize, c.DiscardNewPerSubject = 0, -1, -1, -1, false
	c.AllowDirect = false // a commit must be read from the leader
	if c.Metadata[streamIDKey] == "" {
		c.Metadata = withEntry(c.Metadata, streamIDKey, rand.Text())
	}
	return c
}

// reconfigure gives the stream its settings. It takes inputs if it has room, or has been taking them under the same limit.
func (s *Store) reconfigure(ctx context.Context) error {
	info, err := s.describe(ctx)
	if err != nil {
		return err
	}
	return s.configure(ctx, info, s.roomy(info.State.Bytes) || info.Config.MaxBytes > 0 && info.Config.MaxBytes <= s.storage.MaxBytes)
}

func (s *Store) configure(ctx context.Context, info *jetstream.StreamInfo, capture bool) error {
	if want := s.settings(info.Config, info.State.Bytes, capture); !reflect.DeepEqual(want, info.Config) {
		if err := s.update(ctx, want); err != nil {
			return err
		}
	}
	switch wasFull := s.full.Swap(!capture); {
	case !capture && !wasFull:
		s.log.Error("the stream is full, and takes no inputs until a quarter of it has been trimmed; "+fullAdvice, "stream", s.name,
			"max_bytes", quantity.FormatBytes(s.storage.MaxBytes), "max_age", quantity.FormatDuration(s.storage.MaxAge))
	case capture && wasFull:
		s.log.Info("the stream has room, and takes inputs again", "stream", s.name)
	}
	return nil
}

const fullAdvice = "raise storage.max_bytes, or lower storage.max_age"

// closed reports that a stream has been given its reserve.
func (s *Store) closed(info *jetstream.StreamInfo) bool {
	return s.storage.MaxBytes > 0 && info.Config.MaxBytes != s.storage.MaxBytes
}

func (s *Store) update(ctx context.Context, config jetstream.StreamConfig) error {
	_, err := ask(ctx, s, func(ctx context.Context) (jetstream.Stream, error) { return s.js.UpdateStream(ctx, config) })
	return s.refusedSettings(ctx, "change stream "+config.Name, err)
}

func (s *Store) refusedSettings(ctx context.Context, attempt string, err error) error {
	switch codeOf(err) {
	case 0:
		return err
	case codeSubjectsOverlap:
		for _, subject := range slices.Concat(s.storage.Captured, s.storage.Results, []string{s.logPrefix() + ">"}) {
			for name := range s.js.StreamNames(ctx, jetstream.WithStreamListSubject(subject)).Name() {
				if name != s.name {
					return fmt.Errorf("cannot %s: stream %s already stores subjects of %s. If that is an input, read it with stream: %[2]s; otherwise change the subject", attempt, name, subject)
				}
			}
		}
	case codeNoPeers, codeNotClustered:
		return fmt.Errorf("cannot %s with %d replicas (%w); start more servers, or lower storage.replicas", attempt, s.storage.Replicas, err)
	}
	return fmt.Errorf("cannot %s: %w", attempt, err)
}
