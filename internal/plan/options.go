package plan

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// readOptions lays a unit's options over those of its kernel's directive.
func (b *builder) readOptions(u *unit) {
	written := lang.Settings{}
	for _, o := range u.Options {
		if err := written.Set(o.Key.V, o.Values.V...); err != nil {
			b.errorf(o.Values.Pos, "%v", err)
		}
	}
	options, conflicts := lang.Resolve(u.def.Settings, written)
	if len(written) == len(u.Options) && !u.Faulty {
		for _, c := range conflicts {
			b.errorf(u.place(c.Key), "%s", c.Message)
		}
	}
	u.planned.Options, u.planned.MaxBatch = options, options.MaxBatch
	if options.CUDA != "" {
		u.planned.CUDASource = b.readDeviceHandler(u)
	}
}

// written returns where the pipeline file sets one of a unit's options, if it does.
func (u *unit) written(key string) (config.Pos, bool) {
	for _, o := range u.Options {
		if o.Key.V == key {
			return o.Values.Pos, true
		}
	}
	return config.Pos{}, false
}

// place returns where to report an option: at its value, or else at the use that brings it.
func (u *unit) place(key string) config.Pos {
	pos, _ := u.written(key)
	return cmp.Or(pos, u.Use.Pos)
}

// readDeviceHandler returns the text of a unit's cuda file, which is relative to the file that names it.
func (b *builder) readDeviceHandler(u *unit) string {
	name := u.planned.Options.CUDA
	path, base := b.locate(name), "the pipeline file"
	if _, inPipeline := u.written("cuda"); !inPipeline {
		if u.file == "" {
			if u.impl.BuiltInCUDA() == "" {
				b.errorf(u.Use.Pos, "%s is compiled in without its device handler %s; pass ringkernel.CUDA(source) to Register, or name the file here with cuda: FILE", u.def.Name, name)
			}
			return u.impl.BuiltInCUDA()
		}
		path, base = locate(filepath.Dir(u.file), name), "the kernel's file"
	}
	src, err := b.opts.readFile(path, lang.MaxSourceBytes+1)
	if err != nil {
		b.errorf(u.place("cuda"), "cannot read the device handler: %v; its path is relative to %s", err, base)
		return ""
	}
	text, err := lang.DeviceText(src)
	if err != nil {
		b.errorf(u.place("cuda"), "%s: %v", name, err)
	}
	return text
}

// checkDeviceHandler refuses a file that plainly lacks a handler, which no machine without a GPU would otherwise find.
func (b *builder) checkDeviceHandler(u *unit) {
	if u.planned.CUDASource == "" {
		return
	}
	var ports []int
	for _, l := range known(u.in) {
		ports = append(ports, l.port)
	}
	if name := u.impl.MissingInCUDA(u.planned.CUDASource, ports); name != "" {
		b.errorf(u.place("cuda"), "%s has no function %s; it needs a __device__ function for each subscribed handler of %s, and for Tick, under the same name",
			u.planned.Options.CUDA, name, u.def.Name)
	}
}

// Forbidding returns the name of a kernel whose backends leave one out, or nothing if there is none.
func (s *Stage) Forbidding(backend string) string {
	for i := range s.Graph.Kernels {
		if k := &s.Graph.Kernels[i]; !k.Options.Allows(backend) {
			return k.Name
		}
	}
	return ""
}

// checkBackends refuses a stage that has nowhere to run.
func (b *builder) checkBackends(g *group) {
	left := slices.Clone(lang.Backends)
	var narrowing []string
	for _, u := range g.units {
		options := u.planned.Options
		if len(options.Backends) == 0 {
			continue
		}
		own, before := suggest.Or(options.Backends), suggest.Or(left)
		left = slices.DeleteFunc(left, func(backend string) bool { return !options.Allows(backend) })
		switch {
		case g.Backend != "" && !options.Allows(g.Backend):
			b.errorf(u.place("backends"), "kernel %q runs only on %s, but stage %q has backend: %s (line %d); change one of the two, or move the kernel to another stage",
				u.Name.V, own, g.Name, g.Backend, g.entry.Backend.Pos.Line)
			return
		case len(left) == 0:
			b.errorf(u.place("backends"), "kernel %q runs only on %s, but shares stage %q with %s, which keeps it to %s; move one to another stage",
				u.Name.V, own, g.Name, strings.Join(narrowing, " and "), before)
			return
		}
		narrowing = append(narrowing, u.Name.V)
	}
}

// sizeRings gives each ring the longest queue that its writer or a reader asks for.
// The rings that the ingress writes advance together, so they all get the same.
func (g *group) sizeRings() {
	rings := g.Graph.Rings
	fromKernel := make([]bool, len(rings))
	for _, k := range g.Graph.Kernels {
		for _, r := range k.Outputs {
			rings[r].Capacity, fromKernel[r] = k.Options.OutputQueue, true
		}
	}
	window := 0
	for _, k := range g.Graph.Kernels {
		for _, in := range k.Inputs {
			rings[in.Ring].Capacity = max(rings[in.Ring].Capacity, k.Options.InputQueue)
			if !fromKernel[in.Ring] {
				window = max(window, k.Options.InputQueue)
			}
		}
	}
	for r := range rings {
		if !fromKernel[r] {
			rings[r].Capacity = window
		}
	}
}

// byteLimit is max_input_bytes or max_output_bytes.
type byteLimit struct {
	key, idle string
	role      role
	of        func(*unit) int
	bindings  func(*unit) []*binding
	record    func(*binding) int
}

var (
	inputLimit = byteLimit{
		"max_input_bytes", "reads nothing from NATS", input, func(u *unit) int { return u.planned.Options.MaxInputBytes },
		func(u *unit) []*binding { return u.in }, func(l *binding) int { return l.taken().Size },
	}
	outputLimit = byteLimit{
		"max_output_bytes", "publishes nothing to NATS", output, func(u *unit) int { return u.planned.Options.MaxOutputBytes },
		func(u *unit) []*binding { return u.out }, func(l *binding) int { return l.emitted().Size },
	}
)

// agreedBytes returns the limit on a topic's messages in one stage, where each message is read or written once for all kernels.
func (b *builder) agreedBytes(limit byteLimit, bindings []*binding, g *group) int {
	var first *unit
	for _, l := range known(bindings) {
		switch u, bytes := l.unit, limit.of(l.unit); {
		case u.group != g || bytes == 0:
		case l.topic.format.FixedSize() && bytes < limit.record(l):
			b.errorf(u.place(limit.key), "%s is %d, but a %s message of topic %q has %d bytes; raise it", limit.key, bytes, l.topic.format, l.topic.Name.V, limit.record(l))
		case first == nil:
			first = u
		case bytes != limit.of(first):
			b.errorf(u.place(limit.key), "%s is %d here and %d for kernel %q, but they share the messages of topic %q; give them the same",
				limit.key, bytes, limit.of(first), first.Name.V, l.topic.Name.V)
		}
	}
	if first == nil {
		return 0
	}
	return limit.of(first)
}

// checkLimitsApply refuses a limit on messages that a kernel does not have. A directive's
// is allowed, since its author cannot know how each pipeline will wire the kernel.
func (b *builder) checkLimitsApply(u *unit) {
	for _, limit := range []byteLimit{inputLimit, outputLimit} {
		applies := slices.ContainsFunc(limit.bindings(u), func(l *binding) bool { return l.topic.role == limit.role || l.topic.role == unclear })
		if pos, written := u.written(limit.key); written && !applies && !b.miswired {
			b.errorf(pos, "%s has no effect, because kernel %q %s; move it to a kernel that does", limit.key, u.Name.V, limit.idle)
		}
	}
}

// checkMessaging refuses a ring between kernels that one of them wants on the device, if it has to lie on the host.
func (b *builder) checkMessaging(e *edge) {
	if e.crosses() || e.from.port == noPort {
		return
	}
	from, to := e.from.unit, e.to.unit
	cause, advice := "", "write auto for one of the two"
	for _, other := range b.edges {
		for _, u := range []*unit{from, other.to.unit} {
			if other.from.unit == from && other.from.port == e.from.port && !other.crosses() && u.planned.Options.Messaging == lang.MessagingHost {
				cause = fmt.Sprintf("kernel %q says host", u.Name.V)
			}
		}
	}
	if from.group.Graph.Rings[e.from.ring()].Egress {
		cause, advice = "it also leaves the stage", "write auto, or emit what leaves on a port of its own"
	}
	for _, u := range []*unit{from, to} {
		if pos := u.place("messaging"); cause != "" && u.planned.Options.Messaging == lang.MessagingDevice && !b.refused(pos) {
			b.errorf(pos, "messaging is device, but the ring from kernel %q to %q lies in host memory, because %s; %s", from.Name.V, to.Name.V, cause, advice)
		}
	}
}

// checkKernelOptions makes the checks that need the whole graph.
func (b *builder) checkKernelOptions() {
	for _, g := range b.groups {
		b.checkBackends(g)
	}
	for _, u := range b.units {
		b.checkLimitsApply(u)
		b.checkDeviceHandler(u)
	}
	for _, e := range b.edges {
		b.checkMessaging(e)
	}
}

// liftBackends lets a whole plan run anywhere.
func (p *Plan) liftBackends() {
	for _, s := range p.Stages {
		for i := range s.Graph.Kernels {
			s.Graph.Kernels[i].Options.Backends = nil
		}
	}
}
