package conflict

import (
	"cmp"
	"fmt"
	"slices"
)

// presence is what a worker tells the others of itself. Workers of other releases read it, so its keys must not change.
type presence struct {
	Worker string   `json:"worker"`
	Server string   `json:"server_name"`
	Stages []string `json:"stages"`
	Domain string   `json:"domain,omitempty"` // of its JetStream; not every one has a name
	Table  uint64   `json:"table,omitempty"`  // see lease.Manager.Table; zero without JetStream
	Since  int64    `json:"since"`            // its start, or the end of its last absence, in Unix nanoseconds

	Denied   bool `json:"denied,omitempty"`   // it has no table, for want of a permission
	Starting bool `json:"starting,omitempty"` // it runs no partition yet
	Draining bool `json:"draining,omitempty"`
}

func (p presence) leased() bool { return p.Table != 0 }

func (p presence) sharesTable(other presence) bool { return p.leased() && p.Table == other.Table }

// contested returns a stage that both workers may run with no lease to keep them apart, or "".
// Without leases each runs the lowest partitions of its stages, so two in one stage always collide.
func (p presence) contested(other presence) string {
	i := slices.IndexFunc(p.Stages, func(stage string) bool { return slices.Contains(other.Stages, stage) })
	if i < 0 || p.sharesTable(other) {
		return ""
	}
	return p.Stages[i]
}

// precedes reports whether p keeps a stage that the other contests. Both sides get the same answer, even if their
// clocks differ. The table comes before the worker's own age, so that the workers of one table stay or go together.
func (p presence) precedes(other presence) bool {
	switch {
	case p.Starting != other.Starting:
		return other.Starting
	case p.leased() != other.leased():
		return p.leased()
	}
	return cmp.Or(cmp.Compare(p.Table, other.Table), cmp.Compare(p.Since, other.Since), cmp.Compare(p.Worker, other.Worker)) < 0
}

// sameStanding reports whether two presences are one worker's, and its precedence has not changed between them.
func (p presence) sameStanding(other presence) bool {
	return p.Worker == other.Worker && p.Table == other.Table && p.Since == other.Since && p.Starting == other.Starting
}

// mayShareBucket reports whether two tables may be one bucket's, before and after a server lost its files.
func (p presence) mayShareBucket(other presence) bool {
	return p.leased() && other.leased() && p.Domain == other.Domain
}

// jetStream says which JetStream the worker uses.
func (p presence) jetStream() string {
	switch {
	case p.Denied:
		return "no permission for leases"
	case !p.leased():
		return "no JetStream"
	case p.Domain == "":
		return "a JetStream with no domain"
	}
	return "JetStream domain " + p.Domain
}

// rivalError says why a worker gives way to another.
func rivalError(pipeline string, self, other presence) error {
	cause := fmt.Sprintf("That worker has %s and this one has %s, so no lease keeps them apart", other.jetStream(), self.jetStream())
	var advice string
	switch {
	case self.Denied || other.Denied:
		advice = "Let the NATS users of both use leases, or stop that worker first"
	case !self.leased() && !other.leased():
		cause, advice = "Neither has JetStream, so no lease keeps them apart", "Give each stage to one worker with --stage, or start NATS with -js"
	case self.mayShareBucket(other):
		cause, advice = "Each takes its leases from another JetStream", "Use the other's, with --server or --js-api-prefix"
	case other.Domain != "":
		advice = "Start this worker with --js-domain " + other.Domain
	case self.Domain != "":
		advice = "Stop that worker, and start it with --js-domain " + self.Domain
	default:
		advice = "Connect both to the servers that have JetStream with --server, or give that JetStream a domain and name it with --js-domain"
	}
	return fmt.Errorf("worker %s, on server %s, also runs stage %s of pipeline %s. %s, and each result would be published twice. %s; or rename one pipeline if they are separate",
		other.Worker, other.Server, self.contested(other), pipeline, cause, advice)
}
