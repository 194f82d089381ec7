package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/devicert"
)

// exactFlags keep each floating-point result as Go gives it, and let records be read as any type.
var exactFlags = []string{"-std=c++17", "-pthread", "-fno-exceptions", "-fno-rtti",
	"-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno", "-fno-trapping-math", "-fopenmp-simd"}

// assumesLoopsEnd matches the macros of GCC 10, Clang 13 and later. Unless told not to, those take each loop
// with no effects to end, so a handler that never returns in Go would give a result.
var assumesLoopsEnd = regexp.MustCompile(`#define (__GNUC__ [1-9]\d|__clang_major__ (1[3-9]|[2-9]\d))\n`)

var sanitisedFlags = []string{"-O1", "-g1", "-fsanitize=thread"}

func optimisedFlags() []string {
	if runtime.GOARCH == "amd64" {
		return []string{"-O3", "-march=native", "-mprefer-vector-width=512"}
	}
	return []string{"-O3", "-mcpu=native"}
}

// FindCompiler returns the command of the C++ compiler: $CXX, or else the first usual name on the PATH.
func FindCompiler() ([]string, error) {
	if command := strings.Fields(os.Getenv("CXX")); len(command) > 0 {
		if _, err := exec.LookPath(command[0]); err != nil {
			return nil, fmt.Errorf("the C++ compiler that $CXX names cannot be run: %w", err)
		}
		return command, nil
	}
	for _, name := range []string{"c++", "g++", "clang++"} {
		if path, err := exec.LookPath(name); err == nil {
			return []string{path}, nil
		}
	}
	return nil, errors.New("no C++ compiler: none of c++, g++ and clang++ is on the PATH, and $CXX is not set")
}

// Compiler is the system's C++ compiler, with its flags.
type Compiler struct {
	Command []string
	Macros  []string // the predefined ones, which name the compiler's version and each feature of this CPU
}

// HostCompiler returns the compiler, set to optimise for this CPU.
func HostCompiler(ctx context.Context) (Compiler, error) { return openCompiler(ctx, optimisedFlags()) }

func openCompiler(ctx context.Context, flags []string) (Compiler, error) {
	program, err := FindCompiler()
	if err != nil {
		return Compiler{}, err
	}
	c := Compiler{Command: slices.Concat(program, exactFlags, flags)}
	macros, log, err := c.run(ctx, "", "-x", "c++", "-dM", "-E", os.DevNull)
	if c.Macros = slices.Sorted(strings.Lines(macros)); assumesLoopsEnd.MatchString(macros) {
		c.Command = append(c.Command, "-fno-finite-loops")
	}
	return c, c.failed(log, err)
}

// Key returns everything but the source that decides the compiler's output, for the build cache.
func (c Compiler) Key() []string { return slices.Concat(c.Command, c.Macros) }

// Build puts files in an empty folder and compiles there. It returns what was made, and the compiler's log.
// If the compiler refused the source, the error is an [exec.ExitError].
func (c Compiler) Build(ctx context.Context, folder string, files map[string]string, args ...string) (built []byte, log string, err error) {
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			return nil, "", err
		}
	}
	if _, log, err = c.run(ctx, folder, append(slices.Clip(args), "-o", "built")...); err == nil {
		built, err = os.ReadFile(filepath.Join(folder, "built"))
	}
	return built, log, err
}

// compile returns the path of a program built from source and the runtime.
func compile(ctx context.Context, source string, flags []string) (string, error) {
	c, err := openCompiler(ctx, flags)
	if err != nil {
		return "", err
	}
	entry, err := devicert.Cached(ctx, append(c.Key(), source), func(folder string) ([]byte, error) {
		files := devicert.Sources()
		files["stage.cc"] = source
		program, log, err := c.Build(ctx, folder, files, "-w", "stage.cc")
		return program, c.failed(log, err)
	})
	if err != nil {
		return "", err
	}
	return entry.Executable()
}

func (c Compiler) run(ctx context.Context, folder string, args ...string) (output, log string, err error) {
	cmd := exec.CommandContext(ctx, c.Command[0], slices.Concat(c.Command[1:], args)...)
	if cmd.Path, err = filepath.Abs(cmd.Path); err != nil { // $CXX may be relative to this process's folder
		return "", "", err
	}
	cmd.Args[0], cmd.Dir = cmd.Path, folder
	child.Isolate(cmd)
	// Killing the whole process group reaches the compiler's own children.
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	var stderr child.Log
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return "", "", ctx.Err()
	}
	return string(out), stderr.String(), err
}

func (c Compiler) failed(log string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return child.WithLog(fmt.Errorf("compiling the kernels with %s: %w", c.Command[0], err), log)
}
