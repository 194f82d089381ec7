package accel

import (
	"embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/ringbus/ringbus/internal/backend/devicert"
)

//go:embed runtime
var runtimeFiles embed.FS

// runtimeTexts returns the runtime's files by name, in a map that the caller may change.
func runtimeTexts() map[string]string { return devicert.ReadRuntime(runtimeFiles) }

// runtimeKey stands for the runtime in the cache's keys. A map prints in the order of its keys.
var runtimeKey = sync.OnceValue(func() string { return fmt.Sprint(runtimeTexts()) })

// The names that a compiler's log shows, and that a device finds.
const (
	MainFile        = "entry.cu"
	sourceFile      = "source.cu"
	hostFile        = "host.cu" // the source as the CPU compiles it
	SignatureSymbol = "ringbus_signature"
)

// Source is what a compiler is given. Package gpu has checked it.
type Source struct {
	Text, Entry string
	Defines     []string // each a name, a space and a value
	Level       int      // of optimisation, from 0 to 3
	Debug       bool
}

// Main returns the translation unit, which is the same for every device. The CPU's prelude defines RINGBUS_EXPORT.
func (s Source) Main() string {
	var text strings.Builder
	text.WriteString("#include \"signature.h\"\n")
	for _, define := range s.Defines {
		fmt.Fprintln(&text, "#define", define)
	}
	fmt.Fprintf(&text, `#ifdef RINGBUS_EXPORT
#include %[4]q
#else
#include %[1]q
#endif
extern "C" { __device__ ringbus::Signature<decltype(&%[2]s)> %[3]s; }
#ifdef RINGBUS_EXPORT
RINGBUS_EXPORT(%[2]s)
#endif
`, sourceFile, s.Entry, SignatureSymbol, hostFile)
	return text.String()
}

var (
	usualHeader = regexp.MustCompile(`(?m)^([ \t]*#[ \t]*include[ \t]*)[<"](?:` +
		`c(?:assert|float|limits|math|stddef|stdint|stdio|stdlib|string)|` +
		`(?:assert|float|limits|math|stddef|stdint|stdio|stdlib|string|cuda|cuda_runtime|device_launch_parameters)\.h)[>"]`)
	sizedAtLaunch = regexp.MustCompile(`\b(?:extern(\s[\w\s()]*__shared__)|(__shared__\s+)extern)\b([^;\[\]{}"]*)\b(\w+)\s*\[\s*\]([^;"]*);`)
)

// Headers returns the files that Main includes, and those of the CPU's prelude. The source's lines keep their numbers.
func (s Source) Headers() map[string]string {
	headers := runtimeTexts()
	headers[sourceFile] = usualHeader.ReplaceAllString(s.Text, `$1"standard.h"`)
	headers[hostFile] = fmt.Sprintf("#line 1 %q\n", sourceFile) +
		sizedAtLaunch.ReplaceAllString(headers[sourceFile], "static $1$2$3(*$4)$5 = ringbus::SizedAtLaunch();")
	return headers
}

var (
	poisonLine  = regexp.MustCompile(`(?m)^#pragma GCC poison (.*)$`)
	poisonError = regexp.MustCompile(`poisoned (?:"\w+"|identifier.*\n.*)`) // GCC names it, and Clang shows its line
	identifier  = regexp.MustCompile(`[A-Za-z_]\w*`)
)

// Unsupported returns what a CPU compiler's log shows that the source uses, and only a GPU has.
func Unsupported(log string) (names []string) {
	var poisoned []string
	for _, line := range poisonLine.FindAllStringSubmatch(runtimeTexts()["prelude.h"], -1) {
		poisoned = append(poisoned, strings.Fields(line[1])...)
	}
	for _, name := range identifier.FindAllString(strings.Join(poisonError.FindAllString(log, -1), " "), -1) {
		if slices.Contains(poisoned, name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

var sourceError = regexp.MustCompile(`(?m)^\S*` + regexp.QuoteMeta(sourceFile) + `[:(]\d.*error`)

// IsEntryError reports whether a log finds fault with the entry point's name, and none with the source.
func IsEntryError(log string) bool {
	return strings.Contains(log, SignatureSymbol) && !sourceError.MatchString(log)
}
