package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/worker"
)

// Suite is a file of cases that has passed every check, with its pipeline.
type Suite struct {
	Plan  *plan.Plan
	Cases []Case

	options Options
}

// Case is a list of steps for a pipeline that has just started.
type Case struct {
	Name string

	steps []step
}

type step struct {
	pos config.Pos
	do  func(*Rig) error
}

// Failure is the step at which a case failed.
type Failure struct {
	config.Pos
	Message string `json:"message"` // may have several lines
}

func (f *Failure) String() string { return fmt.Sprintf("%s:%d: %s", f.File, f.Line, f.Message) }

// Run runs a case, and returns nil and nil if it passes. An error says that the pipeline could not be run at all.
func (s *Suite) Run(ctx context.Context, c Case, backend worker.Backend, log io.Writer) (*Failure, error) {
	opts := s.options
	opts.Backend, opts.Log = backend, log
	r, err := Start(ctx, s.Plan, opts)
	if err != nil {
		return nil, err
	}
	return c.run(r), nil
}

// run takes the steps, and closes the rig.
func (c Case) run(r *Rig) *Failure {
	for _, step := range c.steps {
		if err := step.do(r); err != nil {
			_ = r.Close() // if the pipeline has failed, err says so
			return &Failure{step.pos, err.Error()}
		}
	}
	unclaimed := r.expectNone("the case ends, but this came too:", func(Message) bool { return true })
	if err := cmp.Or(unclaimed, r.Close()); err != nil {
		return &Failure{c.steps[len(c.steps)-1].pos, err.Error()}
	}
	return nil
}

// suiteParser turns a file of cases into a suite, and collects errors on the way.
type suiteParser struct {
	suite    Suite
	pipeline *config.Node
	vars     Variables
	varNames []config.Value[string]
	cases    *config.Node
	topology *topology // nil unless the pipeline has loaded
	errs     config.Errors
}

// LoadSuite checks a file of cases and its pipeline. If the file can be read, an error is a [config.Errors].
func LoadSuite(path string) (*Suite, error) {
	src, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the cases: %w", err)
	}
	root, err := config.ParseNode(path, src, os.LookupEnv)
	if err != nil {
		return nil, err
	}
	r := &suiteParser{vars: Variables{Values: map[string]string{}}}
	if r.readSettings(root); r.errs == nil {
		r.loadPipeline(filepath.Dir(path))
	}
	if r.cases != nil {
		r.readCases()
	}
	if r.errs != nil {
		return nil, r.errs.Err()
	}
	return &r.suite, nil
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // it was only read
	return io.ReadAll(io.LimitReader(file, config.MaxBytes+1))
}

func (r *suiteParser) errorf(pos config.Pos, format string, args ...any) {
	r.errs = append(r.errs, config.Error{Pos: pos, Message: fmt.Sprintf(format, args...)})
}

// check reports err, if there is one, at a place.
func (r *suiteParser) check(pos config.Pos, err error) {
	if err != nil {
		r.errorf(pos, "%v", err)
	}
}

// requireForm reports a value that is not of the form that its key takes.
func (r *suiteParser) requireForm(e config.Entry, ok bool, form string) bool {
	if !ok {
		r.errorf(e.Value.Pos, "%s takes %s, but has %s", e.Key.V, form, e.Value)
	}
	return ok
}

// dispatch gives an entry to the reader of its key.
func (r *suiteParser) dispatch(what string, e config.Entry, readers map[string]func(config.Entry)) {
	if read := readers[e.Key.V]; read != nil {
		read(e)
		return
	}
	r.errorf(e.Key.Pos, "there is no %s %q; %s", what, e.Key.V, suggest.Instead(e.Key.V, slices.Sorted(maps.Keys(readers))))
}

func (r *suiteParser) readSettings(root *config.Node) {
	if slices.ContainsFunc(root.Entries, func(e config.Entry) bool { return e.Key.V == "kernels" }) {
		r.errorf(root.Pos, "this is a pipeline; give a file of cases that names it, as in pipeline: %s", filepath.Base(root.Pos.File))
		return
	}
	for _, e := range root.Entries {
		r.dispatch("key", e, map[string]func(config.Entry){
			"pipeline": func(e config.Entry) {
				r.requireForm(e, e.Value.Kind == config.Scalar, "the path of a pipeline file")
				r.pipeline = e.Value
			},
			"cases": func(e config.Entry) {
				r.requireForm(e, len(e.Value.Entries) > 0, "a map from each case's name to its steps")
				r.cases = e.Value
			},
			"vars": r.readVars, "clock": r.readClock, "tolerance": r.readTolerance,
		})
	}
	if r.errs == nil && (r.pipeline == nil || r.cases == nil) {
		r.errorf(root.Pos, "a file of cases needs both pipeline: FILE and cases: {NAME: [STEP, ...]}")
	}
}

func (r *suiteParser) readVars(e config.Entry) {
	r.requireForm(e, e.Value.Kind == config.Map, "a map such as {NAME: value}")
	for _, v := range e.Value.Entries {
		r.requireForm(v, v.Value.Kind == config.Scalar, "text")
		r.vars.Values[v.Key.V], r.varNames = v.Value.Text, append(r.varNames, v.Key)
	}
}

func (r *suiteParser) readClock(e config.Entry) {
	start, err := time.Parse(time.RFC3339Nano, strings.Replace(e.Value.Text, " ", "T", 1))
	if r.requireForm(e, err == nil, "a time such as 2025-01-31T09:30:00Z") {
		r.check(e.Value.Pos, checkTime(start))
	}
	r.suite.options.Start = start
}

func (r *suiteParser) readTolerance(e config.Entry) {
	tolerance, err := strconv.ParseFloat(e.Value.Text, 64)
	if r.requireForm(e, err == nil, "a number such as 0.001") {
		r.check(e.Value.Pos, checkTolerance(tolerance))
	}
	r.suite.options.Tolerance = tolerance
}

func (r *suiteParser) loadPipeline(dir string) {
	path := filepath.FromSlash(strings.ReplaceAll(r.pipeline.Text, `\`, "/"))
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	p, err := plan.Load(path, r.vars.PlanOptions())
	if faults, ok := errors.AsType[config.Errors](err); ok {
		r.errs = append(r.errs, faults...)
	} else if err != nil {
		r.errorf(r.pipeline.Pos, "%v; its path is relative to this file", err)
	} else {
		r.suite.Plan, r.topology = p, new(topologyOf(p))
		for _, name := range r.varNames {
			r.check(name.Pos, r.vars.CheckRead(name.V))
		}
	}
}

func (r *suiteParser) readCases() {
	for _, e := range r.cases.Entries {
		c := Case{Name: e.Key.V}
		if len(e.Value.Items) == 0 {
			r.errorf(e.Key.Pos, "case %q has no list of steps; start each step with a dash, as in - publish: {SUBJECT: PAYLOAD}", c.Name)
		}
		for _, item := range e.Value.Items {
			if item.Kind != config.Map || len(item.Entries) == 0 {
				r.errorf(item.Pos, "a step is a map such as publish: {SUBJECT: PAYLOAD}, but this is %s", item)
			}
			for _, action := range item.Entries {
				r.readStep(&c, action)
			}
		}
		r.suite.Cases = append(r.suite.Cases, c)
	}
}

func (c *Case) add(e config.Entry, do func(*Rig) error) {
	c.steps = append(c.steps, step{e.Key.Pos, do})
}

func (r *suiteParser) readStep(c *Case, e config.Entry) {
	r.dispatch("step", e, map[string]func(config.Entry){
		"publish": func(e config.Entry) { r.readSend(c, e, (*Rig).Publish) },
		"request": func(e config.Entry) { r.readSend(c, e, (*Rig).Request) },
		"expect":  func(e config.Entry) { r.readExpect(c, e) },
		"reply":   func(e config.Entry) { r.expect(c, e, Reply) },
		"dead": func(e config.Entry) {
			r.requireForm(e, e.Value.Kind == config.Scalar, "a dead letter's code, or words from its cause")
			c.add(e, func(rig *Rig) error { _, err := rig.ExpectDead(e.Value.Text); return err })
		},
		"delete": func(e config.Entry) {
			if r.requireForm(e, e.Value.Kind == config.Scalar, "a subject") && r.topology != nil {
				_, err := r.topology.encode(e.Value.Text, Payload{Verbatim: true})
				r.check(e.Value.Pos, err)
			}
			c.add(e, func(rig *Rig) error { return rig.Delete(e.Value.Text) })
		},
		"discard": func(e config.Entry) {
			if r.requireForm(e, e.Value.Kind == config.Scalar, "a subject") && r.topology != nil {
				r.check(e.Value.Pos, r.topology.checkOutput(e.Value.Text))
			}
			c.add(e, func(rig *Rig) error { _, err := rig.All(e.Value.Text); return err })
		},
		"compress": func(e config.Entry) {
			r.check(e.Value.Pos, checkEncoding(e.Value.Text))
			c.add(e, func(rig *Rig) error { return rig.Compress(e.Value.Text) })
		},
		"advance": func(e config.Entry) {
			span, err := time.ParseDuration(e.Value.Text)
			r.requireForm(e, err == nil && span >= 0, "a span of time such as 30s or 1h30m")
			c.add(e, func(rig *Rig) error { return rig.Advance(span) })
		},
	})
}

func (r *suiteParser) readSend(c *Case, e config.Entry, send func(*Rig, string, Payload) error) {
	r.requireForm(e, len(e.Value.Entries) > 0, "a map such as {SUBJECT: PAYLOAD}")
	for _, message := range e.Value.Entries {
		payload := Payload{Data: []byte(message.Value.Text), Verbatim: true}
		if message.Value.Kind != config.Null && !message.Value.Quoted {
			payload = Payload{Data: []byte(r.jsonOf(message.Value))}
		}
		if r.topology != nil {
			_, err := r.topology.encode(message.Key.V, payload)
			r.check(message.Key.Pos, err)
		}
		c.add(message, func(rig *Rig) error { return send(rig, message.Key.V, payload) })
	}
}

func (r *suiteParser) readExpect(c *Case, e config.Entry) {
	if strings.EqualFold(e.Value.Text, "nothing") {
		c.add(e, (*Rig).ExpectNothing)
		return
	}
	r.requireForm(e, len(e.Value.Entries) > 0, "a map such as {SUBJECT: PAYLOAD}, or the word nothing")
	for _, message := range e.Value.Entries {
		r.expect(c, message, message.Key.V)
	}
}

func (r *suiteParser) expect(c *Case, e config.Entry, subject string) {
	if r.topology != nil {
		r.check(e.Key.Pos, r.topology.checkOutput(subject))
	}
	want := []byte(r.jsonOf(e.Value))
	c.add(e, func(rig *Rig) error { return rig.Expect(subject, want) })
}

// yamlNumber splits a decimal number into what JSON allows of it. One with a leading zero, such as a postcode, is text.
var yamlNumber = regexp.MustCompile(`^(?:\+|(-))?(?:(0|[1-9][0-9_]*)(?:(\.[0-9]+)|\.)?|(\.[0-9]+))([eE][-+]?[0-9]+)?$`)

var notAName = regexp.MustCompile(`^[0-9]+$|:`)

// jsonOf converts YAML to JSON. It keeps the order of members and the digits of numbers.
func (r *suiteParser) jsonOf(n *config.Node) string {
	var parts []string
	switch n.Kind {
	case config.List:
		for _, item := range n.Items {
			parts = append(parts, r.jsonOf(item))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case config.Map:
		for _, e := range n.Entries {
			if e.Value.Kind == config.Null && notAName.MatchString(e.Key.V) { // as in {a: 1,5} and {a:1}
				r.errorf(e.Key.Pos, "YAML reads %q as a field with no value; write a space after each colon, and a point in a decimal number", e.Key.V)
			}
			parts = append(parts, jsonText(e.Key.V)+":"+r.jsonOf(e.Value))
		}
		return "{" + strings.Join(parts, ",") + "}"
	case config.Scalar:
		return scalarJSON(n)
	}
	return "null"
}

func scalarJSON(n *config.Node) string {
	switch parts, lower := yamlNumber.FindStringSubmatch(n.Text), strings.ToLower(n.Text); {
	case n.Quoted:
	case lower == "true" || lower == "false":
		return lower
	case parts != nil:
		if parts[4] != "" { // as in .5
			parts[2] = "0"
		}
		return strings.ReplaceAll(strings.Join(parts[1:], ""), "_", "")
	}
	return jsonText(n.Text)
}
