package ringbus

import (
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/plan"
)

// Pipeline has passed every check of "worker lint". It is immutable, and can be started any number of times.
type Pipeline struct {
	plan *plan.Plan
	read func() (*plan.Plan, error) // reads its files again
}

// Loader says where a pipeline's files and variables come from. The zero value is ready to use.
type Loader struct {
	// FS holds the pipeline file and the kernel and table files that it names,
	// as an embed.FS can. The default is the operating system's files.
	FS fs.FS

	// Vars gives values for ${NAME}. A name that it lacks is looked up in the environment.
	Vars map[string]string
}

// Load is [Loader.Load] with the defaults.
func Load(path string) (*Pipeline, error) { return Loader{}.Load(path) }

// Parse is [Loader.Parse] with the defaults.
func Parse(path, text string) (*Pipeline, error) { return Loader{}.Parse(path, text) }

// Load reads and checks a pipeline file with its kernels and tables. Register your kernels first.
//
// If the file can be read, an error is a [config.Errors] that lists every fault with its file and line.
func (l Loader) Load(path string) (*Pipeline, error) {
	opts := l.options()
	return checked(func() (*plan.Plan, error) { return plan.Load(path, opts) })
}

// Parse is [Loader.Load] for a pipeline that is given as text. Messages call
// it path, which is not opened, and the files that it names are relative to path.
func (l Loader) Parse(path, text string) (*Pipeline, error) {
	opts := l.options()
	return checked(func() (*plan.Plan, error) { return plan.Parse(path, []byte(text), opts) })
}

func (l Loader) options() plan.Options {
	vars := maps.Clone(l.Vars) // a reload may read them at any time
	return plan.Options{FS: l.FS, LookupEnv: func(name string) (string, bool) {
		if value, ok := vars[name]; ok {
			return value, true
		}
		return os.LookupEnv(name)
	}}
}

func checked(read func() (*plan.Plan, error)) (*Pipeline, error) {
	p, err := read()
	if err != nil {
		return nil, err
	}
	return &Pipeline{p, read}, nil
}

// Name returns the name that the file gives the pipeline.
func (p *Pipeline) Name() string { return p.plan.Name }

// Warnings lists what is allowed, but probably not meant.
func (p *Pipeline) Warnings() []config.Error { return slices.Clone(p.plan.Warnings) }
