package plan_test

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/ringbus/ringbus/internal/plan"
)

// stored uses no stock kernel, whose code may change.
const stored = `name: p
durable: true
topics:
  in:  {subject: "in.{key}"}
  mid: {}
  out: {subject: "out.{key}", keep: id}
kernels:
  first:  {use: ./own.go:Own, subscribes: in, publishes: mid, params: {gain: 2, taps: [1, 2]}, tables: {rows: rows.csv}}
  second: {use: ./clock.go:Clock, stage: late, subscribes: mid, publishes: out, tick: 1s, ttl: 1m, max_keys: 10}
stages:
  late: {partitions: 2}
`

const clockSource = `package clock

import "github.com/ringbus/ringbus/ringkernel/ring"

type Last struct {
	Value float64 ` + "`json:\"value\"`" + `
}

//ring:kernel
type Clock struct{ Out ring.Out[Last] }

func (k *Clock) OnValue(c *ring.Context, s *Last, in *Last) { *s = *in }
func (k *Clock) Tick(c *ring.Context, s *Last)              { k.Out.Emit(c, *s) }
`

func storedWith(t *testing.T, oldnew ...string) *plan.Plan {
	t.Helper()
	files, edit := fstest.MapFS{}, strings.NewReplacer(oldnew...)
	edited := len(oldnew) == 0
	for name, text := range map[string]string{"p.yaml": stored, "own.go": versioned["own.go"], "rows.csv": versioned["rows.csv"], "clock.go": clockSource, "fast.cu": "// OnValue"} {
		edited = edited || edit.Replace(text) != text
		files[name] = &fstest.MapFile{Data: []byte(edit.Replace(text))}
	}
	p, err := plan.Load("p.yaml", plan.Options{FS: files})
	if err != nil || !edited {
		t.Fatalf("with %q, edited is %v and lint says %v", oldnew, edited, err)
	}
	return p
}

// Commits hold these digests. If they change, no pipeline that crashed under an earlier release can replay.
func TestStoredDigestsNeverChange(t *testing.T) {
	p := storedWith(t)
	got := [4]string{p.Stages[0].Earlier.Behaviour, p.Stages[0].Wiring, p.Stages[1].Earlier.Behaviour, p.Stages[1].Wiring}
	if want := [4]string{"e25ec6085844ab0b", "e3b0c44298fc1c14", "0dbf2f04d30a6ab0", "b64327bf0f47bc5a"}; got != want {
		t.Errorf("the digests are %q, want %q", got, want)
	}
	if got, want := [2]string{p.Stages[0].Earlier.Revision2, p.Stages[1].Earlier.Revision2}, [2]string{"eb860a2029bd4e62", "432db885bc57deb5"}; got != want {
		t.Errorf("under revision 2 the digests are %q, want %q", got, want)
	}
	if got, want := [2]string{p.Stages[0].Behaviour, p.Stages[1].Behaviour}, [2]string{"50a26f0fb044ce00", "28ba124f673cf595"}; got != want {
		t.Errorf("under the present rules the digests are %q, want %q", got, want)
	}
}

func TestWhatChangesTheDigests(t *testing.T) {
	base := storedWith(t)
	for _, c := range []struct{ old, new, changed string }{
		{"\n", "\r\n", ""},
		{"func (k", "// A note.\nfunc  (k", ""},
		{"name: p", "name: p\nlease: 2s\nmax_wait: 2s\nmax_drift: 5000ms\nstorage: {replicas: 3, max_age: 1h}", ""},
		{"partitions: 2", "partitions: 2, backend: cuda, device: 1", ""},
		{"tick: 1s", "tick: 1s, domain: spatial, mode: event, barriers: b, timestamps: true, backends: go", ""},
		{"//ring:kernel", "//ring:kernel processing=continuous consistency=sequential", ""},

		{"* k.Gain", "+ k.Gain", "main"},
		{"gain: 2", "gain: 3", "main"},
		{"3,4", "3,5", "main"},
		{"in.{key}", "on.{key}", "main"},
		{`"in.{key}"`, `"in.{key}", codec: msgpack`, "main"},
		{`"in.{key}"`, `"in.{key}", fields: {value: a.b}`, "main"},
		{`"in.{key}"`, `"in.{key}", stream: IN`, "main"},
		{"subscribes: in", "subscribes: in, max_input_bytes: 99", "main"},
		{"subscribes: in", "subscribes: in, cuda: fast.cu", "main"},
		{"late: {", "main: {partitions: 2}\n  late: {", "main late"},
		{"tick: 1s", "tick: 2s", "late"},
		{"ttl: 1m", "ttl: 2m", "late"},
		{"max_keys: 10", "max_keys: 11", "late"},
		{"tick: 1s", "tick: 1s, max_output_bytes: 99", "late"},
		{"out.{key}", "res.{key}", "late"},
		{"keep: id", "keep: id, batch: 2", "late"},
		{"keep: id", "keep: id, stamp: false", "late"},
		{"partitions: 2", "partitions: 3", "main late"},
		{"name: p", "name: p\nmax_held: 1GiB", "late"},
		{`"in.{key}"`, `"in.{key}", event_time: {field: at, lateness: 1s, idle: 1m}`, "main late wiring"},
		{"name: p", "name: p\nmax_drift: 1s", "main late"},
		{"keep: id", "keep: ref", "main late wiring"},
		{"mid", "between", "main late wiring"},
		{"type Reading struct {", "type Reading struct {\nFirst bool", "main late wiring"},
	} {
		var changed []string
		p := storedWith(t, c.old, c.new)
		for i, s := range p.Stages {
			if s.Behaviour != base.Stages[i].Behaviour {
				changed = append(changed, s.Name)
			}
			if s.Wiring != base.Stages[i].Wiring {
				changed = append(changed, "wiring")
			}
		}
		if got := strings.Join(changed, " "); got != c.changed {
			t.Errorf("%q changes %q, want %q", c.new, got, c.changed)
		}
	}
}

func TestEachKeyOfEventTimeChangesTheDigests(t *testing.T) {
	with := func(keys string) *plan.Plan { return storedWith(t, `"in.{key}"`, `"in.{key}", event_time: {`+keys+`}`) }
	base := with("field: at, lateness: 1s, idle: 1m")
	for keys, want := range map[string][3]bool{ // whether the version, the reader and the later stage change
		"field: at, lateness: 1000ms, idle: 60s, late: dead": {},
		"field: on, lateness: 1s, idle: 1m":                  {true, true, false},
		"field: at, lateness: 2s, idle: 1m":                  {true, true, false},
		"field: at, lateness: 1s, idle: 1m, late: handle":    {true, true, false},
		"field: at, lateness: 1s, idle: 2m":                  {true, true, true},
		"field: at, lateness: 1s, idle: never":               {true, true, true},
	} {
		p := with(keys)
		got := [3]bool{p.Version().Digest() != base.Version().Digest(), p.Stages[0].Behaviour != base.Stages[0].Behaviour, p.Stages[1].Behaviour != base.Stages[1].Behaviour}
		if got != want {
			t.Errorf("%s changes %v, want %v", keys, got, want)
		}
	}
	if parts := storedWith(t, "name: p", "name: p\nmax_held: 1GiB").Version().Differences(storedWith(t).Version()); len(parts) != 1 || parts[0] != "stage late: max_held is 1GiB here, and absent there" {
		t.Errorf("max_held changes %q", parts)
	}
}

// The order of entries is the order of one input's results, by which a commit counts them.
func TestTheOrderOfKernelsChangesBehaviour(t *testing.T) {
	const third = "  third: {use: ./clock.go:Clock, stage: late, subscribes: mid, publishes: out, tick: 1s}\n"
	before, after := storedWith(t, "  second:", third+"  second:"), storedWith(t, "stages:", third+"stages:")
	if before.Stages[1].Behaviour == after.Stages[1].Behaviour {
		t.Error("the digest is the same")
	}
}
