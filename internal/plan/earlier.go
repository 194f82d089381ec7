package plan

import (
	"fmt"
	"strconv"
)

// rulesRevision goes into every [Stage.Behaviour]. A release raises it if the same pipeline can compute
// something else from the same log, so that neither release replays the other's results unchecked.
// That release also updates this file, and the check of the log in package durable.
const rulesRevision = 2

// Earlier is what a stage was to the release before the latest change of rules.
type Earlier struct {
	Behaviour string // the digest that that release stored for the same pipeline
	Change    string // if set, why the stage's results differ now, whatever the log holds
}

// The code of the stock kernel gaussian, without a warm-up and with one.
const (
	earlierGaussian = "Gaussian 53227e08ece1f2af"
	presentGaussian = "Gaussian fd2cd2b05232bea9"

	earlierGaussianKeys = "3905" // by default; its state was smaller
)

// describeKernel returns describeKernel as that release had it, and notes in e a setting that changes results.
func (e *Earlier) describeKernel(b *builder) func(*kernelNode, func(part, value string)) {
	return func(k *kernelNode, add func(part, value string)) {
		gaussian := k.impl.Digest() == presentGaussian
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
			default:
				add(part, value)
			}
		})
	}
}
