package topics_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"pgregory.net/rapid"

	"github.com/ringbus/ringbus/topics"
)

func template(t rapid.TB, subject string) *topics.Template {
	t.Helper()
	parsed, err := topics.Parse(subject)
	if err != nil {
		t.Fatalf("%s: %v", subject, err)
	}
	return parsed
}

func output(t rapid.TB, subject string, parts ...string) *topics.Output {
	t.Helper()
	o, err := template(t, subject).Output(parts)
	if err != nil {
		t.Fatalf("%s: %v", subject, err)
	}
	return o
}

func Example() {
	in, _ := topics.Parse("fleet.{tenant}.*.{vehicle}")
	key, _ := in.AppendKey(nil, "fleet.acme.gps.v7")
	alerts, _ := topics.Parse("alerts.{vehicle}.{tenant}")
	out, _ := alerts.Output(in.Names())
	subject, _ := out.AppendSubject(nil, key)
	fmt.Println(in.Filter(), string(key), string(subject))
	// Output: fleet.*.*.* acme.v7 alerts.v7.acme
}

func TestFromSubjectToSubject(t *testing.T) {
	longest := strings.Repeat("k", 255)
	for _, c := range []struct{ in, subject, key, out, want string }{
		{"s.{key}.r", "s.a.r", "a", "o.{key}", "o.a"},
		{"s.{id}", "s.ü", "ü", "{id}.o.{key}", "ü.o.ü"},
		{"s.{key}.>", "s." + longest + ".x.y", longest, "o.{key}", "o." + longest},
		{"s.>", "s.a.b", "s.a.b", "o.{key}.x", "o.s.a.b.x"},
		{"s", "s", "s", "o", "o"},
		{"{a}.{b}.{c}", "1.2.3", "1.2.3", "o.{c}.{key}.{b}", "o.3.1.2.3.2"},
		{"s.{site}.{key}", "s.oslo.7", "oslo.7", "o.{key}", "o.oslo.7"},
		{"s.{site}.{key}", "s.oslo.7", "oslo.7", "o.{key}.{site}", "o.7.oslo"},
	} {
		in := template(t, c.in)
		key, err := in.AppendKey([]byte("+"), c.subject)
		if err != nil || string(key) != "+"+c.key {
			t.Errorf("%s makes %q of %s, %v; want +%s", c.in, key, c.subject, err, c.key)
		}
		got, err := output(t, c.out, in.Names()...).AppendSubject([]byte("+"), []byte(c.key))
		if err != nil || string(got) != "+"+c.want {
			t.Errorf("%s makes %q of %s, %v; want +%s", c.out, got, c.key, err, c.want)
		}
	}
}

func TestALongKeyIsNeverCut(t *testing.T) {
	subject := "s." + strings.Repeat("k", 254) + ".x"
	for _, in := range []string{"s.{a}.{b}", "s.>"} {
		got, err := template(t, in).AppendKey([]byte("+"), subject)
		if string(got) != "+" || !strings.Contains(fmt.Sprint(err), "the most is 255") {
			t.Errorf("%s gives %q, %v", in, got, err)
		}
	}
}

func TestKeysThatCannotStandInASubject(t *testing.T) {
	for reason, keys := range map[string][]string{
		"is empty":                       {""},
		"has an empty token":             {".", ".a", "a.", "a..b"},
		"has a wildcard":                 {"*", ">", "a*.b", "a.>"},
		"has white space or a control":   {"a b", "a\tb", "a\r\nPUB", "\x00", "\x7f", "a\u00a0", "\u0085", "\u2028"},
		"does not have the form {x}.{y}": {"a", "a.b.c"},
	} {
		for _, key := range keys {
			got, err := output(t, "o.{y}", "x", "y").AppendSubject([]byte("+"), []byte(key))
			if !strings.HasPrefix(fmt.Sprint(err), fmt.Sprintf("key %q %s", key, reason)) || string(got) != "+" || strings.ContainsAny(err.Error(), "\r\n") {
				t.Errorf("%q gives %q, %v; want that it %s", key, got, err, reason)
			}
			if got, err := output(t, "fixed").AppendSubject(nil, []byte(key)); string(got) != "fixed" {
				t.Errorf("a fixed subject refuses %q: %v", key, err)
			}
		}
	}
}

func TestTheServerTakesEverySubjectMade(t *testing.T) {
	out := output(t, "o.{key}.x")
	rapid.Check(t, func(t *rapid.T) {
		key := rapid.StringOfN(rapid.RuneFrom([]rune("abcdefgé{}$.. \n*>")), 0, 6, -1).Draw(t, "key")
		got, err := out.AppendSubject(nil, []byte(key))
		want := "o." + key + ".x"
		if valid := server.IsValidPublishSubject(want) && !strings.ContainsAny(key, "*>"); valid != (err == nil) || valid && string(got) != want {
			t.Fatalf("got %q, %v, but valid is %v", got, err, valid)
		}
	})
}

// patterns draws templates whose last token is one of last.
func patterns(tokens []string, last ...string) *rapid.Generator[string] {
	return rapid.Custom(func(t *rapid.T) string {
		head := rapid.SliceOfN(rapid.SampledFrom(tokens), 0, 2).Draw(t, "head")
		return strings.Join(append(head, rapid.SampledFrom(last).Draw(t, "last")), ".")
	})
}

var filters = patterns([]string{"a", "b", "*"}, "a", "b", "*", ">")

// subjects lists every subject of the tokens a and b, up to a length.
func subjects(tokens int) []string {
	all := []string{"a", "b"}
	for i := 0; len(all[i]) < 2*tokens-1; i++ {
		all = append(all, all[i]+".a", all[i]+".b")
	}
	return all
}

func TestOverlapsAgreesWithTheServer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := filters.Draw(t, "a"), filters.Draw(t, "b")
		if got, want := template(t, a).Overlaps(template(t, b)), server.SubjectsCollide(a, b); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestReachesAgreesWithTryingEverySubject(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source := template(t, patterns([]string{"a", "b", "*"}, "a", ">", "{x}", "{x}.{y}").Draw(t, "source"))
		out := output(t, patterns([]string{"a", "b"}, "a", "{key}", "{key}.a", "{key}.b").Draw(t, "output"))
		filter := filters.Draw(t, "filter")
		reaches := func(key []byte) bool {
			subject, _ := out.AppendSubject(nil, key)
			return server.SubjectMatchesFilter(string(subject), filter)
		}
		fromSource, fromAny := false, false
		for _, subject := range subjects(4) {
			key, _ := source.AppendKey(nil, subject)
			fromSource = fromSource || server.SubjectMatchesFilter(subject, source.Filter()) && reaches(key)
			fromAny = fromAny || reaches([]byte(subject))
		}
		if in := template(t, filter); out.Reaches(in, source) != fromSource || out.Reaches(in, nil) != fromAny {
			t.Fatalf("want %v from the source and %v from any key", fromSource, fromAny)
		}
	})
}

func TestTemplatesAreBounded(t *testing.T) {
	for _, subject := range []string{strings.Repeat("a", 256), strings.Repeat("a.", 32) + "a"} {
		if _, err := topics.Parse(subject); !strings.Contains(fmt.Sprint(err), "the most is") {
			t.Errorf("%s gives %v", subject, err)
		}
	}
}

// relay returns a function that takes one subject to its key and on to an output's subject.
func relay(t rapid.TB) func() {
	in := template(t, "fleet.{tenant}.{vehicle}.speed")
	out := output(t, "alerts.{vehicle}.{key}", in.Names()...)
	key, subject := make([]byte, 0, 63), make([]byte, 0, 64)
	return func() {
		key, _ = in.AppendKey(key[:0], "fleet.acme.v1234.speed")
		subject, _ = out.AppendSubject(subject[:0], key)
		if string(subject) != "alerts.v1234.acme.v1234" {
			t.Fatalf("subject is %s", subject)
		}
	}
}

func TestNoAllocation(t *testing.T) {
	if n := testing.AllocsPerRun(100, relay(t)); n != 0 {
		t.Errorf("%v allocations for a message", n)
	}
}

func BenchmarkSubjectToSubject(b *testing.B) {
	step := relay(b)
	for b.Loop() {
		step()
	}
}
