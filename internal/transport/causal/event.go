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

// eventFormats take an event's Peer, Records and Err. A kind that is not here is a refused frame.
var eventFormats = map[Kind]string{
	Gap:            "%[2]d records from %[1]s were lost on the way",
	Overrun:        "dropped %[2]d records that %[1]s sent without credit",
	Zombie:         "refused a message with %[2]d records from a former owner of %[1]s",
	Late:           "%[2]d records from %[1]s came after later ones had been handled",
	SilentSender:   "%[1]s has been silent for max_wait, and is no longer waited for",
	SilentReceiver: "%[1]s has been silent for max_wait; its records are held back",
	Resumed:        "%[1]s is no longer silent",
	Unconfirmed:    "%[1]s never confirmed the last %[2]d records sent to it",
	FastClock:      "a clock at or before %[1]s is fast: %[3]v",
}

func (e Event) String() string {
	if format, ok := eventFormats[e.Kind]; ok {
		return fmt.Sprintf(format, e.Peer, e.Records, e.Err)
	}
	if e.Peer.Stage == "" {
		return fmt.Sprintf("refused a frame: %v", e.Err)
	}
	return fmt.Sprintf("refused a frame from stage %q, partition %d: %v", e.Peer.Stage, e.Peer.Partition, e.Err)
}
