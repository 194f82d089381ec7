package plan

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// rulesRevision goes into every [Stage.Behaviour]. A release raises it if the same pipeline can compute
// something else from the same log, so that neither release replays the other's results unchecked.
// That release also updates this file, and the check of the log in package durable.
const rulesRevision = 3

// Earlier is what a stage was to the releases with earlier rules.
type Earlier struct {
	Behaviour string // the digest that revision 1 stored for the same pipeline
	Change    string // if set, why the stage's results differ from those of revision 1, whatever the log holds

	Revision2 string // the digest of revision 2, whose rules differ only in how messages are read
}

// The code of the stock kernel gaussian, without a warm-up and with one.
const (
	earlierGaussian = "Gaussian 53227e08ece1f2af"
	presentGaussian = "Gaussian fd2cd2b05232bea9"

	earlierGaussianKeys = "3905" // by default; its state was smaller
)

// earlierNearest is the code of the stock kernel nearest while that was Go source.
const earlierNearest = "Nearest 8c1ab2268ab4da72, threads=256"

// describeKernel returns describeKernel as revision 1 had it, and notes in e a setting that changes results.
func (e *Earlier) describeKernel(b *builder) func(*kernelNode, func(part, value string)) {
	return func(k *kernelNode, add func(part, value string)) {
		gaussian := k.impl.Digest() == presentGaussian
		nearest := k.model != nil && k.Use.V == "nearest"
		b.describeKernel(k, func(part, value string) {
			switch {
			case gaussian && part == "max_keys" && k.planned.MaxKeys == 0:
				add(part, earlierGaussianKeys)
			case part == "max_keys": // no table grew
				add(part, strconv.Itoa(k.planned.ReservedKeys()))
			case gaussian && part == "code":
				add(part, earlierGaussian+value[len(presentGaussian):])
			case gaussian && (part == "parameter warmup" || part == "parameter clip"):
				if value != "0" && (part != "parameter warmup" || value != "1") { // a first value always scored 0
					e.Change = fmt.Sprintf("kernel %s now has the %s of %s, and only 0 gives the earlier scores", k.Name.V, part, value)
				}
			case nearest && part == "code":
				add(part, earlierNearest)
				e.Change = fmt.Sprintf("kernel %s now rounds the scores of nearest in another way", k.Name.V)
			case nearest && part == "fields":
				add("table vectors", b.nearestTables[k.tableID])
			default:
				add(part, value)
			}
		})
	}
}

// changeOfTime says why the rules for time change what a stage computes from a log of revision 1, or returns "".
// A tick's results that only leave the stage do not count, since a replay does not store them again.
func changeOfTime(s *Stage, readsTickResults bool) string {
	// A copy from that release counts as stored when it was made. So a lone stream's records keep their times, and none is held.
	loneStream := len(s.Inputs) == 1 && len(s.LinksIn) == 0 && !s.Timing.Event
	switch ticks := slices.ContainsFunc(s.Graph.Kernels, func(k executor.Kernel) bool { return k.Tick > 0 }); {
	case s.Timing.Sorts() && (ticks || !loneStream):
		return "the stage now handles records in the order of their times, and takes those from streams and earlier stages"
	case readsTickResults:
		return "a tick's results now carry the last instant of the period that it closes, and they reach a kernel that depends on time"
	}
	return ""
}
