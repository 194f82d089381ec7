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

// readOptions resolves a kernel's options: those in the pipeline file override those in its directive.
func (b *builder) readOptions(k *kernelNode) {
	written := lang.Settings{}
	for _, o := range k.Options {
		if err := written.Set(o.Key.V, o.Values.V...); err != nil {
			b.errorf(o.Values.Pos, "%v", err)
		}
	}
	options, conflicts := lang.Resolve(k.signature.Settings, written)
	if len(written) == len(k.Options) && !k.Faulty {
		for _, c := range conflicts {
			b.errorf(k.optionPos(c.Key), "%s", c.Message)
		}
	}
	k.planned.Options, k.planned.MaxBatch = options, options.MaxBatch
	if options.CUDA != "" {
		k.planned.CUDASource = b.readDeviceHandler(k)
	}
}

// writtenAt returns where the pipeline file sets one of the kernel's options, if it does.
func (k *kernelNode) writtenAt(key string) (config.Pos, bool) {
	for _, o := range k.Options {
		if o.Key.V == key {
			return o.Values.Pos, true
		}
	}
	return config.Pos{}, false
}

// optionPos returns where to report an option: at its value or, if it comes from the directive, at the entry's use.
func (k *kernelNode) optionPos(key string) config.Pos {
	pos, _ := k.writtenAt(key)
	return cmp.Or(pos, k.Use.Pos)
}

// readDeviceHandler returns the text of a kernel's cuda file, which is relative to the file that names it.
func (b *builder) readDeviceHandler(k *kernelNode) string {
	name := k.planned.Options.CUDA
	path, base := locate(b.dir, name), "the pipeline file"
	if _, inPipeline := k.writtenAt("cuda"); !inPipeline {
		if k.file == "" {
			if k.impl.BuiltInCUDA() == "" {
				b.errorf(k.Use.Pos, "%s is compiled in without its device handler %s; pass ringkernel.CUDA(source) to Register, or name the file here with cuda: FILE", k.signature.Name, name)
			}
			return k.impl.BuiltInCUDA()
		}
		path, base = locate(filepath.Dir(k.file), name), "the kernel's file"
	}
	src, err := b.opts.readFile(path, lang.MaxSourceBytes+1)
	if err != nil {
		b.errorf(k.optionPos("cuda"), "cannot read the device handler: %v; its path is relative to %s", err, base)
		return ""
	}
	text, err := lang.DeviceText(src)
	if err != nil {
		b.errorf(k.optionPos("cuda"), "%s: %v", name, err)
	}
	return text
}

// checkDeviceHandler refuses a cuda file that plainly lacks a function. Without this check, only a machine with a GPU would notice.
func (b *builder) checkDeviceHandler(k *kernelNode) {
	if k.planned.CUDASource == "" {
		return
	}
	var ports []int
	for _, bind := range withKnownPorts(k.in) {
		ports = append(ports, bind.port)
	}
	if name := k.impl.MissingInCUDA(k.planned.CUDASource, ports); name != "" {
		b.errorf(k.optionPos("cuda"), "%s has no function %s; it needs a __device__ function for each subscribed handler of %s, and for Tick, under the same name",
			k.planned.Options.CUDA, name, k.signature.Name)
	}
}

// checkBackends refuses a stage if no backend is allowed by the stage and by all of its kernels.
func (b *builder) checkBackends(stage *stageNode) {
	left := slices.Clone(lang.Backends)
	var narrowing []string
	for _, k := range stage.kernels {
		options := k.planned.Options
		if len(options.Backends) == 0 {
			continue
		}
		own, before := suggest.Or(options.Backends), suggest.Or(left)
		left = slices.DeleteFunc(left, func(backend string) bool { return !options.Allows(backend) })
		switch {
		case stage.Backend != "" && !options.Allows(stage.Backend):
			b.errorf(k.optionPos("backends"), "kernel %q runs only on %s, but stage %q has backend: %s (line %d); change one of the two, or move the kernel and those after it to another stage",
				k.Name.V, own, stage.Name, stage.Backend, stage.entry.Backend.Pos.Line)
			return
		case len(left) == 0:
			b.errorf(k.optionPos("backends"), "kernel %q runs only on %s, but shares stage %q with %s, which keeps it to %s; move it and the kernels after it to another stage",
				k.Name.V, own, stage.Name, strings.Join(narrowing, " and "), before)
			return
		}
		narrowing = append(narrowing, k.Name.V)
	}
}

// sizeRings gives each ring the longest queue that its writer or a reader asks for.
// The rings that the ingress writes advance together, so they all get the same.
func (stage *stageNode) sizeRings() {
	rings := stage.Graph.Rings
	fromKernel := make([]bool, len(rings))
	for _, k := range stage.Graph.Kernels {
		for _, r := range k.Outputs {
			rings[r].Capacity, fromKernel[r] = k.Options.OutputQueue, true
		}
	}
	window := 0
	for _, k := range stage.Graph.Kernels {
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

// byteLimit describes one of the options max_input_bytes and max_output_bytes, so that the same code checks both.
type byteLimit struct {
	key, whyUnused string
	role           role
	of             func(*kernelNode) int
	bindings       func(*kernelNode) []*binding
	record         func(*binding) int
}

var (
	inputLimit = byteLimit{
		"max_input_bytes", "reads nothing from NATS", roleInput, func(k *kernelNode) int { return k.planned.Options.MaxInputBytes },
		func(k *kernelNode) []*binding { return k.in }, func(bind *binding) int { return bind.inputRecord().Size },
	}
	outputLimit = byteLimit{
		"max_output_bytes", "publishes nothing to NATS", roleOutput, func(k *kernelNode) int { return k.planned.Options.MaxOutputBytes },
		func(k *kernelNode) []*binding { return k.out }, func(bind *binding) int { return bind.publishedRecord().Size },
	}
)

// sharedByteLimit returns the limit on a topic's messages in one stage. It refuses kernels that
// disagree on it, since a stage reads or writes each message once for all of them.
func (b *builder) sharedByteLimit(limit byteLimit, bindings []*binding, stage *stageNode) int {
	var first *kernelNode
	for _, bind := range withKnownPorts(bindings) {
		switch k, bytes := bind.kernel, limit.of(bind.kernel); {
		case k.stage != stage || bytes == 0:
		case bind.topic.format.FixedSize() && bytes < limit.record(bind):
			b.errorf(k.optionPos(limit.key), "%s is %d, but a %s message of topic %q has %d bytes; raise it", limit.key, bytes, bind.topic.format, bind.topic.Name.V, limit.record(bind))
		case first == nil:
			first = k
		case bytes != limit.of(first):
			b.errorf(k.optionPos(limit.key), "%s is %d here and %d for kernel %q, but they share the messages of topic %q; give them the same",
				limit.key, bytes, limit.of(first), first.Name.V, bind.topic.Name.V)
		}
	}
	if first == nil {
		return 0
	}
	return limit.of(first)
}

// checkLimitsApply refuses a byte limit on a kernel that reads, or writes, nothing on NATS. A limit in a
// directive is allowed, since its author cannot know how each pipeline will wire the kernel.
func (b *builder) checkLimitsApply(k *kernelNode) {
	for _, limit := range []byteLimit{inputLimit, outputLimit} {
		applies := slices.ContainsFunc(limit.bindings(k), func(bind *binding) bool { return bind.topic.role == limit.role || bind.topic.role == roleUnknown })
		if pos, written := k.writtenAt(limit.key); written && !applies && !b.wiringBroken {
			b.errorf(pos, "%s has no effect, because kernel %q %s; move it to a kernel that does", limit.key, k.Name.V, limit.whyUnused)
		}
	}
}

// checkMessaging refuses a ring between kernels that one of them wants on the device, if it has to lie on the host.
func (b *builder) checkMessaging(e *edge) {
	if e.crosses() || e.from.port == noPort {
		return
	}
	from, to := e.from.kernel, e.to.kernel
	cause, advice := "", "write auto for one of the two"
	for _, other := range b.edges {
		for _, k := range []*kernelNode{from, other.to.kernel} {
			if other.from.kernel == from && other.from.port == e.from.port && !other.crosses() && k.planned.Options.Messaging == lang.MessagingHost {
				cause = fmt.Sprintf("kernel %q says host", k.Name.V)
			}
		}
	}
	if from.stage.Graph.Rings[e.from.ring()].Egress {
		cause, advice = "it also leaves the stage", "write auto, or emit what leaves on a port of its own"
	}
	for _, k := range []*kernelNode{from, to} {
		if pos := k.optionPos("messaging"); cause != "" && k.planned.Options.Messaging == lang.MessagingDevice && !b.hasErrorAt(pos) {
			b.errorf(pos, "messaging is device, but the ring from kernel %q to %q lies in host memory, because %s; %s", from.Name.V, to.Name.V, cause, advice)
		}
	}
}

// checkKernelOptions makes the checks that need the whole graph.
func (b *builder) checkKernelOptions() {
	for _, stage := range b.stages {
		b.checkBackends(stage)
	}
	for _, k := range b.kernels {
		b.checkLimitsApply(k)
		b.checkDeviceHandler(k)
	}
	for _, e := range b.edges {
		b.checkMessaging(e)
	}
}
