package plan

import (
	"errors"
	"strings"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/catalog"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// resolve finds the kernel that an entry's use names. It leaves the entry's signature nil after an error.
// Only this file knows how Go source becomes a kernel: the rest of the package sees a [lang.Implementation].
func (b *builder) resolve(k *kernelNode) {
	var def *lang.Kernel
	switch use, colon := k.Use, strings.LastIndexByte(k.Use.V, ':'); {
	case !use.Set():
		if !k.Faulty {
			b.errorf(k.Name.Pos, "kernel %q does not say what it runs; add use: NAME for a stock kernel, or use: ./FILE.go:Type for your own", k.Name.V)
		}
	case strings.HasSuffix(use.V, ".go"):
		def = b.fromFile(k, use.V, "")
	case colon >= 0 && strings.HasSuffix(use.V[:colon], ".go"):
		def = b.fromFile(k, use.V[:colon], use.V[colon+1:])
	case model.IsFile(use.V):
		def = b.fromModelFile(k)
	default:
		def = b.fromCatalog(k)
	}
	if def != nil {
		k.signature, k.impl, k.planned = &def.Signature, def, executor.Kernel{Name: k.Name.V, Def: def}
	}
}

func (b *builder) fromCatalog(k *kernelNode) *lang.Kernel {
	use := k.Use
	def, err := lookUp(k)
	switch {
	case errors.Is(err, catalog.ErrUnknown):
		advice := suggest.Instead(use.V, catalog.Names())
		if _, near := suggest.Closest(use.V, catalog.Names()); strings.ContainsAny(use.V, `./\`) {
			advice = "write ./FILE.go:Type for a kernel of your own, or a model whose name ends in .onnx, .json, .ubj or .txt"
		} else if !near {
			advice += ", or ./FILE.go:Type for a kernel of your own"
		}
		b.errorf(use.Pos, "there is no kernel %q; %s", use.V, advice)
	case err != nil:
		b.kernelError(use.Pos, err)
	case catalog.IsTemplate(def):
		return b.fromTable(k, &def.Signature)
	}
	return def
}

func (b *builder) fromFile(k *kernelNode, name, typeName string) *lang.Kernel {
	k.file = locate(b.dir, name)
	file := b.kernelFile(k.Use.Pos, k.file)
	if file == nil {
		return nil
	}
	def := file.Kernel(typeName)
	switch names := namesOf(file.Kernels, func(def *lang.Kernel) string { return def.Name }); {
	case def != nil:
	case typeName == "":
		b.errorf(k.Use.Pos, "use names a file but no kernel in it; write %s:%s", name, suggest.Or(names))
	default:
		b.errorf(k.Use.Pos, "%s has no kernel %q; %s", name, typeName, suggest.Instead(typeName, names))
	}
	return def
}

// kernelFile loads a file once, so that its kernels share their types and its errors show once.
func (b *builder) kernelFile(pos config.Pos, path string) *lang.File {
	file, tried := b.kernelFiles[path]
	if tried {
		return file
	}
	if src, err := b.opts.readFile(path, lang.MaxSourceBytes+1); err != nil {
		b.errorf(pos, "cannot read the kernel file: %v; its path is relative to the pipeline file", err)
	} else if file, err = lang.Load(path, src); err != nil {
		b.kernelError(pos, err)
	} else {
		catalog.Attach(file, src)
	}
	b.kernelFiles[path] = file
	return file
}

// kernelError reports a kernel's faults at their own places in its file.
func (b *builder) kernelError(use config.Pos, err error) {
	faults, ok := errors.AsType[lang.Errors](err)
	if !ok {
		b.errorf(use, "%v", err)
	}
	for _, f := range faults {
		b.errorf(config.Pos{File: f.Pos.Filename, Line: max(f.Pos.Line, 1), Column: max(f.Pos.Column, 1)}, "%s", f.Message)
	}
}
