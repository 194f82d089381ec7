package worker

import (
	"slices"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
)

// topicRings is the rings that carry a topic within one stage. Operators know topics, and not rings' numbers.
type topicRings struct {
	topic   string
	rings   []int
	repeats []int // further rings, whose records one of those has too
}

func topicRingsOf(p *plan.Plan, s *plan.Stage) (topics []topicRings) {
	for _, topic := range p.Topics {
		c := topicRings{topic: topic.Name}
		for _, input := range s.Inputs {
			if input.Topic == topic.Name {
				c.rings, c.repeats = append(c.rings, input.Rings[0]), append(c.repeats, input.Rings[1:]...)
			}
		}
		wanted := slices.ContainsFunc(topic.Subscribers, func(port plan.Port) bool { return kernelIn(s, port.Kernel) != nil })
		for _, port := range topic.Publishers {
			if k := kernelIn(s, port.Kernel); k != nil {
				c.rings = append(c.rings, k.Outputs[port.Port])
			}
			for _, link := range s.LinksIn {
				switch k := kernelIn(link.From, port.Kernel); {
				case !wanted || k == nil || k.Outputs[port.Port] != link.FromRing:
				case link.From == s:
					c.repeats = append(c.repeats, link.ToRing)
				default:
					c.rings = append(c.rings, link.ToRing)
				}
			}
		}
		if len(c.rings) > 0 {
			topics = append(topics, c)
		}
	}
	return topics
}

func kernelIn(s *plan.Stage, name string) *executor.Kernel {
	return firstKernel(s.Graph, func(k executor.Kernel) bool { return k.Name == name })
}

func (c topicRings) written(rings []executor.RingStats) (records uint64) {
	for _, ring := range c.rings {
		records += uint64(rings[ring].Written)
	}
	return records
}

func (c topicRings) fullest(rings []executor.RingStats) (fullest executor.RingStats) {
	for _, ring := range slices.Concat(c.rings, c.repeats) {
		fullest = fuller(fullest, rings[ring])
	}
	return fullest
}

// fuller compares by the fraction in use. Any ring is fuller than the zero one.
func fuller(a, b executor.RingStats) executor.RingStats {
	if a.Capacity == 0 || int64(b.Depth)*int64(a.Capacity) > int64(a.Depth)*int64(b.Capacity) {
		return b
	}
	return a
}
