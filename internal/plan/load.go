package plan

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model"
	"github.com/ringbus/ringbus/internal/record/table"
)

// Options is what a pipeline file's meaning depends on, beside the files that it names.
type Options struct {
	// LookupEnv gives the variables for ${VAR}, as [os.LookupEnv] does. If it is nil, none is set.
	LookupEnv func(name string) (string, bool)

	// FS holds the pipeline file, kernel files, models and tables. If it is nil, the operating system does.
	FS fs.FS

	// BeforeOpen, unless it is nil, hears the path of each file that is needed, whether or not that exists.
	BeforeOpen func(path string)

	// MemoryBudget is the most bytes that one partition's rings, state, tables and weights may take. 0 means 16 GiB.
	MemoryBudget int64

	// WithoutJetStream checks the file as it is written, but plans it for core NATS, as tests run it:
	// the plan has no Storage, and inputs read their subjects in place of their streams.
	WithoutJetStream bool

	// AnyBackend checks the kernels' backends, but leaves them out of the plan, so that a test needs no GPU.
	AnyBackend bool

	// Feeds adds the rings through which a test puts records on private topics.
	Feeds bool

	rewrite func(*config.Pipeline) // unless it is nil, changes the file before it is planned
}

// defaultMemoryBudget is the same on every machine, so that lint gives one answer everywhere.
const defaultMemoryBudget = 16 << 30

// Load checks the pipeline file at path. If the file can be read, an error is a [config.Errors].
func Load(path string, opts Options) (*Plan, error) {
	src, err := opts.readFile(path, config.MaxBytes+1)
	if err != nil {
		return nil, fmt.Errorf("cannot read the pipeline file: %w", err)
	}
	return Parse(path, src, opts)
}

// Parse checks the pipeline file src. Messages call it path, and the kernel and
// table files that it names are relative to path. An error is a [config.Errors].
func Parse(path string, src []byte, opts Options) (*Plan, error) {
	var read secrets
	file, err := config.Parse(path, src, read.watch(opts.LookupEnv))
	if file == nil {
		return nil, err
	}
	if opts.rewrite != nil {
		opts.rewrite(file)
	}
	b := &builder{
		file: file, dir: filepath.Dir(path), opts: opts, wiringBroken: file.Faulty && len(file.Kernels) == 0,
		kernelFiles: map[string]*lang.File{}, tables: map[tableKey]*table.Table{}, tableDigests: map[*table.Table]string{},
		models: map[string]*model.Model{}, nearestTables: map[string]string{},
	}
	b.errs, _ = errors.AsType[config.Errors](err)
	plan := b.build()
	if b.errs == nil {
		for _, stage := range b.stages {
			stage.Graph.Replayable = plan.Storage != nil && !opts.WithoutJetStream
			stage.Graph.Backfills = stage.Timing.Sorts()
			b.budgetMemory(stage, cmp.Or(opts.MemoryBudget, defaultMemoryBudget))
		}
	}
	if b.errs != nil {
		return nil, read.redact(b.errs).Err()
	}
	if opts.WithoutJetStream {
		plan.Storage = nil
	}
	for _, stage := range b.stages {
		b.digestStage(plan, stage)
	}
	plan.Models, plan.Private = b.describeModels(), b.privateTopics()
	if b.planTaps(); opts.Feeds {
		b.planFeeds()
	}
	plan.digests = sync.OnceValue(func() []stageDigests { return b.digestForReload(plan) })
	plan.Warnings, _ = errors.AsType[config.Errors](read.redact(b.warnings).Err())
	return plan, nil
}

func (o Options) open(path string) (fs.File, error) {
	if o.BeforeOpen != nil {
		o.BeforeOpen(path)
	}
	if o.FS == nil {
		return os.Open(path)
	}
	return o.FS.Open(filepath.ToSlash(path))
}

// notedFS tells of each file that is opened in a folder.
type notedFS struct {
	fs.FS
	dir        string
	beforeOpen func(path string)
}

func (f notedFS) Open(name string) (fs.File, error) {
	f.beforeOpen(filepath.Join(f.dir, filepath.FromSlash(name)))
	return f.FS.Open(name)
}

// readFile reads at most limit bytes of a file.
func (o Options) readFile(path string, limit int64) ([]byte, error) {
	f, err := o.open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, limit))
}

var (
	secretName  = regexp.MustCompile(`(?i)PASS(WORD|WD|PHRASE)|(^|_)PASS(_|$)|TOKEN|SECRET|CRED|JWT|NKEY|NATS_SEED|(API|ACCESS|PRIVATE)_?KEY`)
	urlWithUser = regexp.MustCompile(`://.*@`)
)

// minSecretBytes keeps a value like "1" from being replaced all over a message.
const minSecretBytes = 4

// secrets holds the variables that a file has read and that look confidential, so that its messages can leave their values out.
type secrets []secret

type secret struct{ name, value string }

func (s *secrets) watch(lookup func(string) (string, bool)) func(string) (string, bool) {
	if lookup == nil {
		return nil
	}
	return func(name string) (string, bool) {
		value, set := lookup(name)
		if len(value) >= minSecretBytes && (secretName.MatchString(name) || urlWithUser.MatchString(value)) {
			*s = append(*s, secret{name, value})
		}
		return value, set
	}
}

// redact replaces each secret in the messages, plain or quoted, by ${NAME}. The longest goes first, since it may contain another.
func (s secrets) redact(list config.Errors) config.Errors {
	slices.SortFunc(s, func(a, b secret) int { return cmp.Compare(len(b.value), len(a.value)) })
	var pairs []string
	for _, secret := range s {
		reference, quoted := "${"+secret.name+"}", strconv.Quote(secret.value)
		pairs = append(pairs, secret.value, reference, quoted[1:len(quoted)-1], reference)
	}
	replacer := strings.NewReplacer(pairs...)
	for i := range list {
		list[i].Message = replacer.Replace(list[i].Message)
	}
	return list
}
