package lang

import "github.com/ringbus/ringbus/internal/compiler/model/program"

// modelThreads is the team that runs a tile of a model's records on a GPU: one block.
const modelThreads = 256

// ModelKernel returns the kernel that runs a program in place of Go source. The signature has one input port and one output
// port, which gets one record for each, and no parameters, tables or ticks. The path names the model in messages, and
// the digest changes when the model does.
func ModelKernel(s Signature, path, digest string, p *program.Program) *Kernel {
	s.Threads, s.Failure = modelThreads, FailureTraits{Possible: len(p.Reasons) > 0}
	return &Kernel{Signature: s, File: &File{Path: path, Reasons: p.Reasons, digest: func() string { return digest }}, Program: p}
}

// ModelTemplate returns a kernel that only describes one that [ModelKernel] will make. It has no File, and cannot run.
func ModelTemplate(s Signature) *Kernel {
	s.Threads = modelThreads
	s.Options, _ = Resolve()
	return &Kernel{Signature: s, Features: Features{UsesTeam: true}}
}

// RunsInGo reports whether the go backend can run k.
func (k *Kernel) RunsInGo() bool { return k.Compiled != nil || k.Program != nil }
