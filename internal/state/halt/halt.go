// Package halt names the halts that an operator can accept, with --accept-loss or --accept-replay.
//
// An ID is computed from the stored facts that show the halt, so every worker and partition that meets it
// arrives at the same name, and nothing has to be stored. Those facts must differ for any later halt:
// a flag that is left on then accepts nothing new.
package halt

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// ID names one halt. It is written KIND-DIGEST or KIND-DIGEST-BOUND, such as removed-5d41402a-1200.
type ID struct {
	kind, digest string
	bound        uint64
}

// New returns the ID of a halt. Its kind is a word in lower case, and the facts tell it from all others of that kind.
func New(kind string, facts ...string) ID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", facts))
	return ID{kind: kind, digest: fmt.Sprintf("%x", sum[:4])}
}

// UpTo returns the ID with a bound, such as the last sequence that was lost. Accepting it also accepts
// the same ID with any lower bound, so one name serves partitions that have stopped at different places.
func (id ID) UpTo(bound uint64) ID {
	id.bound = bound
	return id
}

func (id ID) String() string {
	if id.bound == 0 {
		return id.kind + "-" + id.digest
	}
	return fmt.Sprintf("%s-%s-%d", id.kind, id.digest, id.bound)
}

// LossFlag returns the flag that accepts a loss, for its error to print.
func (id ID) LossFlag() string { return "--accept-loss " + id.String() }

// ReplayFlag returns the flag that accepts a replay, for its error to print.
func (id ID) ReplayFlag() string { return "--accept-replay " + id.String() }

// ErrNoID is the error for a text that is not an ID.
var ErrNoID = errors.New("it takes the ID of the one halt that it accepts; start without it, and copy the ID from the halt's error")

var idPattern = regexp.MustCompile(`^([a-z]+)-([0-9a-f]{8})(?:-([0-9]{1,19}))?$`)

// Accepted is the halts that an operator has accepted. A pointer to it is the value of a flag that may be repeated.
type Accepted []ID

// Covers reports whether a halt is accepted.
func (a Accepted) Covers(id ID) bool {
	return slices.ContainsFunc(a, func(named ID) bool {
		return named.kind == id.kind && named.digest == id.digest && named.bound >= id.bound
	})
}

// HasKind reports whether any halt of a kind is accepted, which spares the work of finding an ID that could not match.
func (a Accepted) HasKind(kind string) bool {
	return slices.ContainsFunc(a, func(named ID) bool { return named.kind == kind })
}

// Set adds the ID that a text holds.
func (a *Accepted) Set(text string) error {
	parts := idPattern.FindStringSubmatch(text)
	if parts == nil {
		return ErrNoID
	}
	bound, _ := strconv.ParseUint(parts[3], 10, 64) // zero if there is none
	*a = append(*a, ID{kind: parts[1], digest: parts[2], bound: bound})
	return nil
}

func (a *Accepted) String() string {
	var texts []string
	for _, id := range *a {
		texts = append(texts, id.String())
	}
	return strings.Join(texts, ",")
}

// FlagType names a flag's value in a command's help.
const FlagType = "ID"

// Type returns [FlagType].
func (*Accepted) Type() string { return FlagType }
