package causal

import "fmt"

// Kind names an event. The names are fit for metric labels.
type Kind string

// The kinds of event.
const (
	Gap            Kind = "gap"             // frames were lost on the way
	Overrun        Kind = "overrun"         // a frame came without credit, or after the receiver had ended
	Zombie         Kind = "zombie"          // a message came from an incarnation that has been replaced
	Late           Kind = "late"            // a frame was flagged late
	SilentSender   Kind = "silent_sender"   // it is passed over from now on
	SilentReceiver Kind = "silent_receiver" // its records are held back from now on
	Resumed        Kind = "resumed"         // a silent peer was heard
	Unconfirmed    Kind = "unconfirmed"     // a receiver ended without saying that it had these records
	FastClock      Kind = "fast_clock"      // a stamp is beyond the clock's drift bound; it is followed all the same
	UnknownVersion Kind = "unknown_version"
	Mismatch       Kind = "mismatch" // a message came from another version of the pipeline
	BadFrame       Kind = "bad_frame"
)

// Event is something about a channel that an operator should know.
type Event struct {
	Kind    Kind
	Peer    Address // zero if a message could not be read that far
	Records uint64  // how many it concerns
	Err     error   // for FastClock, UnknownVersion, Mismatch and BadFrame
}

// Dropped returns how many records to count as dropped. Those of a frame that cannot be read come as a later gap.
func (e Event) Dropped() uint64 {
	if e.Kind == Gap || e.Kind == Overrun || e.Kind == Zombie {
		return e.Records
	}
	return 0
}

func (e Event) String() string {
	switch e.Kind {
	case Gap:
		return fmt.Sprintf("%d records from %s were lost on the way", e.Records, e.Peer)
	case Overrun:
		return fmt.Sprintf("dropped %d records that %s sent without credit", e.Records, e.Peer)
	case Zombie:
		return fmt.Sprintf("refused a message with %d records from a former owner of %s", e.Records, e.Peer)
	case Late:
		return fmt.Sprintf("%d records from %s came after later ones had been handled", e.Records, e.Peer)
	case SilentSender:
		return fmt.Sprintf("%s has been silent for max_wait, and is no longer waited for", e.Peer)
	case SilentReceiver:
		return fmt.Sprintf("%s has been silent for max_wait; its records are held back", e.Peer)
	case Resumed:
		return fmt.Sprintf("%s is no longer silent", e.Peer)
	case Unconfirmed:
		return fmt.Sprintf("%s never confirmed the last %d records sent to it", e.Peer, e.Records)
	case FastClock:
		return fmt.Sprintf("a clock at or before %s is fast: %v", e.Peer, e.Err)
	}
	if e.Peer.Stage == "" {
		return fmt.Sprintf("refused a frame: %v", e.Err)
	}
	return fmt.Sprintf("refused a frame from stage %q, partition %d: %v", e.Peer.Stage, e.Peer.Partition, e.Err)
}
