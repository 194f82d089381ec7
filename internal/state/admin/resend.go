package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
)

// maxListedSequences bounds the sequences that a report lists for one reason.
const maxListedSequences = 20

// Resent says what became of the letters that were picked.
type Resent struct {
	Sent       int    `json:"sent"`
	SentBefore int    `json:"sent_before"`
	Skipped    []Skip `json:"skipped"`
}

// Skip is the letters that were not sent for one reason.
type Skip struct {
	Reason    string   `json:"reason"`
	Letters   int      `json:"letters"`
	Sequences []uint64 `json:"sequences"` // of the first few
}

func (r *Resent) skip(sequence uint64, reason string) {
	i := slices.IndexFunc(r.Skipped, func(s Skip) bool { return s.Reason == reason })
	if i < 0 {
		i, r.Skipped = len(r.Skipped), append(r.Skipped, Skip{Reason: reason})
	}
	s := &r.Skipped[i]
	if s.Letters++; s.Letters <= maxListedSequences {
		s.Sequences = append(s.Sequences, sequence)
	}
}

// ResendOptions lets [Resend] send letters that it would otherwise leave.
type ResendOptions struct {
	Again bool     // those that were sent before
	Rerun []string // those that only these kernels may have handled already
}

// resender is one run of Resend.
type resender struct {
	*resendLog
	Resent
	ResendOptions
	plan     *plan.Plan
	lastSeqs map[string]uint64 // a sequence that each input's stream has reached
}

// Resend publishes stored dead letters on the subjects that they came on, oldest first. Each is stored
// once, however often Resend is repeated or killed, and none that a kernel may have handled already is sent at all.
// New dead letters that it causes are not resent.
func Resend(ctx context.Context, conn *bus.Conn, p *plan.Plan, pick Selection, opts ResendOptions) (Resent, error) {
	log, err := readResendLog(ctx, conn, p.Name)
	if err != nil {
		return Resent{}, err
	}
	if err := log.prepare(ctx); err != nil {
		return Resent{}, err
	}
	r := &resender{resendLog: log, Resent: Resent{Skipped: []Skip{}}, plan: p, ResendOptions: opts, lastSeqs: map[string]uint64{}}
	unseen := slices.Clone(pick.Sequences)
	err = log.scanLetters(ctx, pick, func(l DeadLetter) error {
		unseen = slices.DeleteFunc(unseen, func(sequence uint64) bool { return sequence == l.Sequence })
		return r.resend(ctx, l)
	})
	if err != nil {
		return r.Resent, fmt.Errorf("stopped after sending %d: %w; repeat the command to send the rest", r.Sent, err)
	}
	for _, sequence := range unseen {
		r.skip(sequence, "no such dead letter is stored")
	}
	return r.Resent, nil
}

func (r *resender) resend(ctx context.Context, l DeadLetter) error {
	in, reason := inputOf(r.plan, l)
	if in == nil {
		r.skip(l.Sequence, reason)
		return nil
	}
	e := r.entries[r.subject(l)]
	if e.Done && !r.Again {
		r.SentBefore++
		return nil
	}
	if e.sequence > 0 && !r.Again { // an earlier command was interrupted
		switch arrived, sure, err := r.arrived(ctx, in, e); {
		case err != nil:
			return err
		case arrived:
			r.SentBefore++
			e.Done = true
			return r.write(ctx, l, &e)
		case !sure:
			r.skip(l.Sequence, "an earlier command was interrupted, and its stream no longer shows whether it arrived; --again sends it all the same")
			return nil
		}
	}
	if reason := rerunRefusal(r.plan, l, in, r.Rerun); reason != "" {
		r.skip(l.Sequence, reason)
		return nil
	}
	if err := r.begin(ctx, l, in, &e); err != nil {
		return err
	}
	sequence, err := publish(ctx, r.conn, messageOf(r.plan, l, in), jetstream.WithMsgID(e.ID))
	if err != nil {
		return err
	}
	r.lastSeqs[e.Stream] = sequence
	r.Sent++
	e.Done = true
	return r.write(ctx, l, &e)
}

// begin records that a letter is about to be sent.
// It keeps the ID of an interrupted attempt, so that the server drops one of the two if that is still on its way.
func (r *resender) begin(ctx context.Context, l DeadLetter, in *plan.Input, e *resendEntry) error {
	if e.sequence == 0 || r.Again {
		stream := cmp.Or(in.Stream, names.Stream(r.plan.Name))
		if _, known := r.lastSeqs[stream]; !known {
			info, err := findStream(ctx, r.conn, stream)
			if info == nil {
				return cmp.Or(err, fmt.Errorf("the stream %s, which input %s reads, does not exist", stream, in.Topic))
			}
			r.lastSeqs[stream] = info.State.LastSeq
		}
		*e = resendEntry{Letter: l.Time, ID: "ring-resent-" + rand.Text(), Stream: stream, After: r.lastSeqs[stream], sequence: e.sequence}
	}
	return r.write(ctx, l, e)
}

// arrived looks for the message that an earlier command was about to send.
// If it is not found, sure says whether the stream still holds all the messages that it could have been.
func (r *resender) arrived(ctx context.Context, in *plan.Input, e resendEntry) (arrived, sure bool, _ error) {
	stream, err := findStream(ctx, r.conn, e.Stream)
	if stream == nil {
		return false, false, err
	}
	err = scan(ctx, r.conn, stream, r.plan.StoredSubject(in.Subject.Filter()), e.After+1, func(m streamreader.Message) error {
		arrived = arrived || m.Msg.Header.Get(jetstream.MsgIDHeader) == e.ID
		return nil
	})
	if arrived || err != nil {
		return arrived, true, err
	}
	now, err := findStream(ctx, r.conn, e.Stream) // it may have lost messages during the scan
	if now == nil {
		return false, false, err
	}
	s := now.State
	return false, s.LastSeq == e.After || s.LastSeq > e.After && s.FirstSeq <= e.After+1 && s.NumDeleted == 0, nil
}

var truncatedCause = regexp.MustCompile(`\(cut to fit max_payload; the record had \d+ bytes\)$`)

// inputOf returns the input that a letter came by, or why it cannot go in again.
func inputOf(p *plan.Plan, l DeadLetter) (_ *plan.Input, reason string) {
	switch {
	case truncatedCause.MatchString(l.Cause):
		return nil, "cut to fit max_payload, so not the whole record; publish the original again"
	case l.Subject == "":
		return nil, "failed in a tick, so there is no record to send"
	case strings.HasPrefix(l.Subject, names.Prefix(p.Name)):
		return nil, "came from another stage or as feedback, so it is a kernel's record and no input; publish the input that caused it again"
	}
	for _, st := range p.Stages {
		for i := range st.Inputs {
			switch in := &st.Inputs[i]; {
			case !plan.Matches(in.Subject.Filter(), l.Subject):
			case strings.HasPrefix(l.Subject, names.KVSubjectPrefix) || in.Start == plan.StartLastPerSubject || in.Lookup != nil:
				return nil, "is reference data, and would overwrite any later value; store a corrected value instead"
			default:
				return in, ""
			}
		}
	}
	return nil, "came on a subject that no input of this pipeline file reads"
}

// messageOf returns the message that sends a letter in again. For an input that takes requests it goes
// straight to the log, so that the stream acknowledges it, and no worker need run.
func messageOf(p *plan.Plan, l DeadLetter, in *plan.Input) *nats.Msg {
	m := &nats.Msg{Data: l.msg.Data, Header: nats.Header{}}
	tokens, at := strings.Split(l.Subject, "."), slices.Index(strings.Split(in.Subject.String(), "."), "{partition}")
	switch direct := p.StoredSubject(l.Subject) != l.Subject; {
	case in.Mapping != nil && direct:
		tokens[at] = strconv.Itoa(partitionOf(p, in, l.Subject))
	case in.Mapping != nil: // the server fills the partition in again, for today's number of them
		tokens = slices.Delete(tokens, at, at+1)
	}
	m.Subject = p.StoredSubject(strings.Join(tokens, "."))
	trace := header.ReadTrace(l.msg.Header)
	for name, value := range map[string]string{header.TraceParent: trace.Parent, header.TraceState: trace.State, header.ContentEncoding: l.Encoding} {
		if value != "" {
			m.Header.Set(name, value)
		}
	}
	return m
}

// partitionOf returns where the server would route a subject of an input that has {partition}. A bad key fails in any partition.
func partitionOf(p *plan.Plan, in *plan.Input, subject string) int {
	key, _ := in.Subject.AppendKey(nil, subject)
	reads := func(other plan.Input) bool { return other.Topic == in.Topic }
	return p.Stages[slices.IndexFunc(p.Stages, func(st *plan.Stage) bool { return slices.ContainsFunc(st.Inputs, reads) })].PartitionOf(key)
}
