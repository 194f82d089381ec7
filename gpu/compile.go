package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/ringbus/ringbus/internal/backend/accel"
	"github.com/ringbus/ringbus/internal/backend/buildcache"
)

// Definition is a function in CUDA C++.
type Definition struct {
	Name   string // for errors and executions; default the entry point
	Source string // up to 4 MiB. It can include the usual headers of C and of CUDA's runtime, and no others.
	Entry  string // a __global__ function, such as scale or ops::scale<float>
}

// Optimization is a level of optimisation.
type Optimization int

// The levels. Zero stands for the default.
const (
	O0 Optimization = iota + 1
	O1
	O2
	O3
)

func (o Optimization) String() string {
	if o == 0 {
		return "default"
	}
	return fmt.Sprint("O", int(o-O0))
}

func (o Optimization) validate() error {
	if o < 0 || o > O3 {
		return fmt.Errorf("there is no optimisation level %d: use gpu.O0 to gpu.O3", int(o))
	}
	return nil
}

// CompileOptions say how to compile a definition.
type CompileOptions struct {
	Optimization Optimization      // default O3
	Debug        bool              // include debug information
	Defines      map[string]string // macros, by name
}

// Compilation says how a function was compiled.
type Compilation struct {
	Compiler, Architecture string
	Optimization           Optimization
	Debug                  bool
	Log                    string        // the compiler's warnings
	CodeBytes              int           // of what it made
	Cached                 bool          // the cache had it, so no compiler ran
	Time                   time.Duration // that compiling or finding it took
}

// CompileError is a compiler's refusal of a source. The log calls it source.cu.
type CompileError struct {
	Name, Compiler, Log string
	// Unsupported names what the source uses that only a GPU can run, if the CPU's compiler refused it for that.
	Unsupported []string
}

func (e *CompileError) Error() string {
	if e.Unsupported != nil {
		return fmt.Sprintf("function %s uses %s, which the CPU accelerator cannot run: use a GPU, or keep that under #ifdef __CUDA_ARCH__\n%s",
			e.Name, strings.Join(e.Unsupported, ", "), e.Log)
	}
	if accel.IsEntryError(e.Log) {
		return fmt.Sprintf("function %s: the entry point must name one __global__ function that returns void and is not overloaded, "+
			"with its namespaces and template arguments, as in ops::scale<float>; %s says:\n%s", e.Name, e.Compiler, e.Log)
	}
	return fmt.Sprintf("function %s does not compile with %s:\n%s", e.Name, e.Compiler, e.Log)
}

const maxSourceBytes = 4 << 20

var (
	entryPoint = regexp.MustCompile(`^(?:[A-Za-z_]\w*::)*[A-Za-z_]\w*(?:<[\w:<>, *-]*>)?$`)
	macroName  = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// What would let a macro's value run on into the lines after it.
	escapesLine = regexp.MustCompile(`[\r\n\x00]|\\\s*$|/\*`)
)

// Validate says what is wrong with a definition, as far as that shows without a compiler.
func (d Definition) Validate() error {
	entry, pasted := strings.TrimSpace(d.Entry), strings.Contains(d.Source, "##")
	switch {
	case strings.ContainsFunc(d.Name, unicode.IsControl):
		return fmt.Errorf("the name %q holds a control character", d.Name)
	case strings.TrimSpace(d.Source) == "":
		return errors.New("the source is empty")
	case len(d.Source) > maxSourceBytes:
		return fmt.Errorf("the source has %d bytes, and the most is %d: pass large data in a buffer", len(d.Source), maxSourceBytes)
	case strings.Contains(d.Source, "\x00"):
		return errors.New("the source holds a zero byte: if it is UTF-16, save it as UTF-8")
	case !entryPoint.MatchString(entry):
		return fmt.Errorf("the entry point is %q: name a __global__ function, such as scale or scale<float>", d.Entry)
	case !strings.Contains(d.Source, "__global__"):
		return errors.New("the source has no __global__ function")
	case !pasted && !strings.Contains(d.Source, accel.BareName(entry)):
		return fmt.Errorf("the entry point %s is not in the source", entry)
	}
	return nil
}

// prepare returns a definition's name, and all that a compiler needs.
func prepare(d Definition, options CompileOptions) (name string, s accel.Source, err error) {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(d.Source, "\ufeff"))
	s = accel.Source{Text: text, Entry: strings.TrimSpace(d.Entry), Level: int(O3 - O0), Debug: options.Debug}
	if options.Optimization != 0 {
		s.Level = int(options.Optimization - O0)
	}
	err = errors.Join(d.Validate(), options.Optimization.validate())
	for _, macro := range slices.Sorted(maps.Keys(options.Defines)) {
		value := options.Defines[macro]
		if !macroName.MatchString(macro) {
			err = errors.Join(err, fmt.Errorf("the define %q is not a C++ identifier", macro))
		} else if escapesLine.MatchString(value) {
			err = errors.Join(err, fmt.Errorf("the define %s is %q: write it as one line, with no comment or last backslash", macro, value))
		}
		s.Defines = append(s.Defines, macro+" "+value)
	}
	name = cmp.Or(d.Name, s.Entry)
	if err != nil {
		return "", s, fmt.Errorf("function %q: %w", name, err)
	}
	return name, s, nil
}

// Compile validates a definition, compiles it or finds it in the cache, and loads it.
// If the compiler refuses it, the error is a *[CompileError].
func (a *Accelerator) Compile(ctx context.Context, d Definition, options CompileOptions) (*Function, error) {
	name, source, err := prepare(d, options)
	if err != nil {
		return nil, err
	}
	return a.compile(ctx, name, source)
}

func (a *Accelerator) compile(ctx context.Context, name string, s accel.Source) (*Function, error) {
	if err := a.unusable(); err != nil {
		return nil, a.wrap(err)
	}
	began := time.Now()
	module, found, err := a.backend.Compile(ctx, a.cache.store, s)
	if log, refused := errors.AsType[accel.RefusedError](err); refused {
		refusal := &CompileError{Name: name, Compiler: a.device.Compiler, Log: string(log)}
		if a.Type() == CPU {
			refusal.Unsupported = accel.Unsupported(refusal.Log)
		}
		return nil, refusal
	} else if err != nil {
		return nil, a.wrap(fmt.Errorf("compiling function %s: %w", name, err))
	}
	f := &Function{owner: a, name: name, source: s, module: module, variants: map[Optimization]*Function{}, compilation: Compilation{
		Compiler: a.device.Compiler, Architecture: a.device.Architecture, Optimization: O0 + Optimization(s.Level), Debug: s.Debug,
		Log: module.Log, CodeBytes: len(module.Image), Cached: found, Time: time.Since(began),
	}}
	if err := a.queue.do(ctx, f.describe); err != nil {
		return nil, f.wrap(err)
	}
	return f, nil
}

// Cache keeps compiled code in memory and on disk, by source, options, compiler version and architecture.
// Any number of goroutines and processes may share its folder, and those that want the same code compile it once.
// When it is full, what was used longest ago goes.
type Cache struct{ store *buildcache.Cache }

// CacheOptions are a cache's settings.
type CacheOptions struct {
	Dir            string // default $RINGBUS_CACHE_DIR, or else ringbus in the user's cache folder
	MaxBytes       int64  // on disk; default 256 MiB
	MaxMemoryBytes int64  // default 32 MiB
	Off            bool   // compile every time, and keep nothing
}

// NewCache returns a cache with settings of its own.
func NewCache(options CacheOptions) (*Cache, error) {
	return wrapCache(buildcache.New(buildcache.Options(options)))
}

// DefaultCache returns the cache of pipelines, and of accelerators that are given none. RINGBUS_CACHE=off turns it off.
func DefaultCache() (*Cache, error) { return wrapCache(buildcache.Default()) }

func wrapCache(store *buildcache.Cache, err error) (*Cache, error) {
	if err != nil {
		return nil, err
	}
	return &Cache{store}, nil
}

// CacheStats is what a cache holds, and what has happened since it was cleared. The counts cover
// every process that uses the folder, or only this cache if it is off.
type CacheStats struct {
	Dir         string        `json:"dir"`
	Off         bool          `json:"off"`
	Entries     int           `json:"entries"`
	Bytes       int64         `json:"bytes"`
	MaxBytes    int64         `json:"max_bytes"`
	MemoryBytes int64         `json:"memory_bytes,omitempty"` // in this process
	Hits        int64         `json:"hits"`
	Misses      int64         `json:"misses"`
	CompileTime time.Duration `json:"compile_ns"` // of all the misses
}

// Stats reports on the cache.
func (c *Cache) Stats() (CacheStats, error) {
	s, err := c.store.Stats()
	return CacheStats{
		Dir: c.store.Dir, Off: c.store.Off, MaxBytes: c.store.MaxBytes, Entries: s.Entries, Bytes: s.Bytes, MemoryBytes: s.MemoryBytes,
		Hits: s.Hits, Misses: s.Misses, CompileTime: s.CompileTime,
	}, err
}

// Clear empties the cache and its counts. Code that is loaded goes on running.
func (c *Cache) Clear() error { return c.store.Clear() }
