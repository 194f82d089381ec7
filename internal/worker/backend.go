package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// Backend names where kernels execute. A pointer to one is a command-line flag.
type Backend string

// The backends, and Auto, which picks one.
const (
	Auto   Backend = "auto"
	CUDA   Backend = "cuda"
	Native Backend = "native"
	Go     Backend = "go"
)

// BackendNames lists what [Backend.Set] accepts.
var BackendNames = []string{string(Auto), string(CUDA), string(Native), string(Go)}

// Set accepts the name of a backend.
func (b *Backend) Set(name string) error {
	if !slices.Contains(BackendNames, name) {
		return errors.New(suggest.Instead(name, BackendNames))
	}
	*b = Backend(name)
	return nil
}

func (b *Backend) String() string { return string(*b) }

// Type is what a usage message shows for the flag's value.
func (b *Backend) Type() string { return "NAME" }

// machine tells what can run here. Each check returns what is missing, if anything.
type machine struct {
	gpu      func() (name string, missing error)
	compiler func() (missing error)
}

func thisMachine(ctx context.Context, device int) machine {
	return machine{
		gpu: sync.OnceValues(func() (string, error) {
			gpu, err := cuda.Backend{Device: device}.Probe(ctx)
			if err != nil {
				return "", err
			}
			return gpu.String(), nil
		}),
		compiler: func() error {
			_, err := native.FindCompiler()
			return err
		},
	}
}

// choose returns the backend for a graph, and why. One that was asked for by
// name is never replaced: if it cannot run, its own start says what is missing.
func choose(asked Backend, g *executor.Graph, m machine) (chosen Backend, why string, err error) {
	external := firstKernel(g, func(k executor.Kernel) bool { return !k.Def.RunsInGo() })
	if asked == Go && external != nil {
		return "", "", fmt.Errorf("%s, and the go backend runs only those that are; "+
			"use --backend native, which needs a C++ compiler, or cuda", notCompiledIn(external))
	}
	if asked != Auto {
		if err := forbidden(g, asked); err != nil {
			return "", "", fmt.Errorf("%w; choose one that they list, or auto", err)
		}
		return asked, "it was asked for", nil
	}
	var gpu string
	noGPU := forbidden(g, CUDA)
	if noGPU == nil {
		gpu, noGPU = m.gpu()
	}
	if noGPU == nil {
		return CUDA, "found " + gpu, nil
	}
	chosen, why, err = chooseOnCPU(g, external, m)
	if err != nil {
		return "", "", fmt.Errorf("%w\nnor can it run on a GPU: %w", err, noGPU)
	}
	return chosen, fmt.Sprintf("%s; cuda is not available: %v", why, noGPU), nil
}

// chooseOnCPU picks between go and native. external is the first kernel that is not compiled in, if there is one.
func chooseOnCPU(g *executor.Graph, external *executor.Kernel, m machine) (chosen Backend, why string, err error) {
	team := firstKernel(g, func(k executor.Kernel) bool { return k.Def.Threads > 1 })
	switch noGo, noNative := forbidden(g, Go), forbidden(g, Native); {
	case noNative != nil && external != nil:
		return "", "", fmt.Errorf("%s, and %w", notCompiledIn(external), noNative)
	case noNative != nil && noGo != nil:
		return "", "", errors.Join(noGo, noNative)
	case noNative != nil:
		return Go, fmt.Sprint(noNative), nil
	case noGo != nil && m.compiler() != nil:
		return "", "", fmt.Errorf("%w, so it has to be compiled: %w", noGo, m.compiler())
	case noGo != nil:
		return Native, fmt.Sprint(noGo), nil
	case external == nil && team == nil: // a model has a team
		return Go, "every kernel is compiled in and none has a team", nil
	}
	switch noCompiler := m.compiler(); {
	case external != nil && noCompiler != nil:
		return "", "", fmt.Errorf("%s, so it has to be compiled: %w", notCompiledIn(external), noCompiler)
	case external != nil:
		return Native, notCompiledIn(external), nil
	case noCompiler != nil:
		return Go, fmt.Sprintf("kernel %s would be faster on native, but %v", team.Name, noCompiler), nil
	case team.Def.Program != nil:
		return Native, fmt.Sprintf("kernel %s runs %s, which is faster there", team.Name, team.Def.Name), nil
	}
	return Native, fmt.Sprintf("kernel %s has a team", team.Name), nil
}

// forbidden says which kernel may not run on a backend, if any.
func forbidden(g *executor.Graph, b Backend) error {
	if k := firstKernel(g, func(k executor.Kernel) bool { return !k.Options.Allows(string(b)) }); k != nil {
		return fmt.Errorf("the backends of kernel %s leave out %s", k.Name, b)
	}
	return nil
}

func firstKernel(g *executor.Graph, match func(executor.Kernel) bool) *executor.Kernel {
	if i := slices.IndexFunc(g.Kernels, match); i >= 0 {
		return &g.Kernels[i]
	}
	return nil
}

func notCompiledIn(k *executor.Kernel) string {
	return fmt.Sprintf("kernel %s (%s:%s) is not built into this program", k.Name, k.Def.File.Path, k.Def.Name)
}

// The first report of something slow comes after progressAfter, and later ones at progressInterval.
const (
	progressAfter    = time.Second
	progressInterval = 10 * time.Second
)

const compiling = "compiling kernels; later starts will find them in the cache"

// prepareKernels starts one executor for each stage, before the worker has any lease.
// A standby has thus compiled them, and knows that they run here, before it is needed.
func (w *Worker) prepareKernels(ctx context.Context) (err error) {
	v := w.current.Load()
	machines := map[int]machine{} // by device, so that each GPU is probed once
	for _, s := range w.stages {
		if _, known := machines[s.plan.Device]; !known {
			machines[s.plan.Device] = thisMachine(ctx, s.plan.Device)
		}
		why, err := w.chooseBackend(v.of(s), machines[s.plan.Device])
		if err != nil {
			return executor.InStage(s.label, err)
		}
		s.log.Info("starting kernels", "backend", string(v.of(s).backend), "why", why)
	}
	w.onClose(func() error { w.closePrestarted(); w.closeVersion(w.current.Load(), nil); return nil })
	err = w.openBackends(ctx, v)
	for i := 0; err == nil && i < len(w.stages); i++ {
		s := w.stages[i]
		s.prestarted, err = s.firstExecutor(ctx, v.of(s))
	}
	return err
}

// firstExecutor starts an executor whose kernels may have to be compiled.
func (s *localStage) firstExecutor(ctx context.Context, c *stageCode) (*executor.Instance, error) {
	defer reportProgress(s.log, compiling)()
	instance, err := c.startExecutor(ctx)
	return instance, executor.InStage(s.label, err)
}

// chooseBackend chooses a stage's backend, and generates C++ for its graph if that backend needs it.
func (w *Worker) chooseBackend(c *stageCode, m machine) (why string, err error) {
	asked, own := w.opts.Backend, Backend(c.plan.Backend)
	if asked == Auto {
		asked = cmp.Or(own, Auto)
	}
	if c.backend, why, err = choose(asked, c.graph, m); err != nil {
		return "", err
	}
	if own != "" && own != asked {
		why += fmt.Sprintf(", in place of the stage's own %s", own)
	}
	if c.backend != Go {
		c.graph.Code, err = cppgen.Graph(c.graph)
	}
	return why, err
}

// openBackends gives a session to each of a version's stages that has none.
func (w *Worker) openBackends(ctx context.Context, v *version) error {
	for _, s := range w.stages {
		if v.of(s).session != nil {
			continue
		}
		if err := w.openBackend(ctx, v, v.of(s)); err != nil {
			return err
		}
	}
	return nil
}

// openBackend opens first's backend once for all the stages that share it: those on the same GPU, or all those on go or native.
func (w *Worker) openBackend(ctx context.Context, v *version, first *stageCode) error {
	var stages []*stageCode
	var specs []executor.Stage
	for _, s := range w.stages {
		if c := v.of(s); c.session == nil && c.backend == first.backend && (c.backend != CUDA || c.plan.Device == first.plan.Device) {
			stages, specs = append(stages, c), append(specs, executor.Stage{Name: s.label, Graph: c.graph, MaxInstances: s.maxPartitions})
		}
	}
	open := goexec.Backend{}.Open
	switch first.backend {
	case Native:
		open = native.Backend{}.Open
	case CUDA:
		open = cuda.Backend{Device: first.plan.Device}.Open
	}
	defer reportProgress(w.log, compiling)()
	session, err := open(ctx, specs)
	if err != nil {
		return fmt.Errorf("cannot start the %s backend: %w", first.backend, err)
	}
	for _, c := range stages {
		c.session = session
	}
	return nil
}

// closePrestarted stops the executors that no partition has taken, so that a standby costs next to nothing.
func (w *Worker) closePrestarted() {
	for _, s := range w.stages {
		if s.prestarted != nil {
			closeExecutor(s.prestarted, s.log)
			s.prestarted = nil
		}
	}
}

// reportProgress logs a message at intervals until done is called. Quick work logs nothing.
func reportProgress(log *slog.Logger, message string) (done func()) {
	began, finished := time.Now(), make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for pause := progressAfter; ; pause = progressInterval {
			select {
			case <-time.After(pause):
				log.Info(message, "elapsed", time.Since(began).Round(time.Second).String())
			case <-finished:
				return
			}
		}
	})
	return sync.OnceFunc(func() { close(finished); reporter.Wait() })
}
