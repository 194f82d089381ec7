package rig

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/ringbus/ringbus/internal/text/suggest"
)

// Bounds on what one failure prints.
const (
	maxLines        = 10
	maxExcerptBytes = 200
)

// Message is an output, a reply or a dead letter.
type Message struct {
	Subject string // of a dead letter, the one that its record came on
	Data    []byte // JSON, but for a dead letter, which has the record's own bytes
	Dead    string // a dead letter's reason

	private bool // it is a record of a private topic, and Subject is TOPIC.KEY
}

func (m Message) String() string {
	if m.Dead != "" {
		return fmt.Sprintf("dead letter from %s %s: %s", cmp.Or(m.Subject, "a tick"), excerpt(m.Data), m.Dead)
	}
	return m.Subject + " " + excerpt(m.Data)
}

func (m Message) isOn(subject string) bool {
	if m.Subject == Reply || subject == Reply {
		return m.Subject == subject
	}
	return m.Dead == "" && server.SubjectMatchesFilter(m.Subject, subject)
}

func (m Message) isDead() bool { return m.Dead != "" }

// excerpt returns a payload as one short line that is safe on a terminal.
func excerpt[Text string | []byte](data Text) string {
	text, rest := string(data), ""
	printable := utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
	if len(text) > maxExcerptBytes {
		text, rest = strings.ToValidUTF8(text[:maxExcerptBytes], ""), "…"
	}
	if !printable || text == "" {
		text = strconv.Quote(text)
	}
	return text + rest
}

// errorWithDetails makes an error of a headline and the first few details under it.
func errorWithDetails[Line any](headline string, details []Line) error {
	lines := []string{headline}
	for _, line := range details[:min(len(details), maxLines)] {
		lines = append(lines, fmt.Sprint(line))
	}
	if len(details) > maxLines {
		lines = append(lines, fmt.Sprintf("and %d more", len(details)-maxLines))
	}
	return errors.New(strings.Join(lines, "\n    "))
}

// claim removes the first unclaimed message that matches, and otherwise says what there is instead.
func (r *Rig) claim(wanted string, matches func(Message) bool) (Message, error) {
	if err := r.quiesce(); err != nil {
		return Message{}, err
	}
	i := slices.IndexFunc(r.unclaimed, matches)
	switch {
	case len(r.unclaimed) == 0:
		return Message{}, fmt.Errorf("want %s, but nothing came", wanted)
	case i < 0:
		return Message{}, errorWithDetails("want "+wanted+", but only this came:", r.unclaimed)
	}
	m := r.unclaimed[i]
	r.unclaimed = slices.Delete(r.unclaimed, i, i+1)
	return m, nil
}

// Next claims the first unclaimed message on a subject, which may have wildcards or be [Reply].
func (r *Rig) Next(subject string) (Message, error) {
	matches, err := r.matcher(subject)
	if err != nil {
		return Message{}, err
	}
	wanted := "a message on " + subject
	if subject == Reply {
		wanted = "a reply"
	}
	return r.claim(wanted, matches)
}

// All claims every unclaimed message on a subject.
func (r *Rig) All(subject string) (all []Message, err error) {
	matches, err := r.matcher(subject)
	if err := cmp.Or(err, r.quiesce()); err != nil {
		return nil, err
	}
	r.unclaimed = slices.DeleteFunc(r.unclaimed, func(m Message) bool {
		if matches(m) {
			all = append(all, m)
		}
		return matches(m)
	})
	return all, nil
}

// Expect claims the next message on a subject, and compares it with the JSON in want.
// Fields that want leaves out are not compared.
func (r *Rig) Expect(subject string, want []byte) error {
	wanted, err := parseJSON(want)
	if err != nil {
		return fmt.Errorf("the expected payload %s is not JSON: %w", excerpt(want), err)
	}
	m, err := r.Next(subject)
	if err != nil {
		return err
	}
	got, err := parseJSON(m.Data)
	if err != nil {
		return fmt.Errorf("%s cannot be read in its topic's codec", m)
	}
	c := comparison{tolerance: r.tolerance}
	if c.compare("", got, wanted); len(c.differences) > 0 {
		return errorWithDetails(m.String()+" differs:", c.differences)
	}
	return nil
}

// ExpectDead claims the next dead letter, whose reason must contain a text, such as its code.
func (r *Rig) ExpectDead(reason string) (Message, error) {
	m, err := r.claim("a dead letter", Message.isDead)
	if err == nil && !strings.Contains(m.Dead, reason) {
		err = errorWithDetails(fmt.Sprintf("want a dead letter whose reason has %q, but this came:", reason), []Message{m})
	}
	return m, err
}

// ExpectNothing fails if any message is unclaimed.
func (r *Rig) ExpectNothing() error {
	return r.expectNone("want nothing more, but this came:", func(Message) bool { return true })
}

// ExpectNoDead fails if a dead letter is unclaimed.
func (r *Rig) ExpectNoDead() error {
	return r.expectNone("a record failed, and the test did not expect it:", Message.isDead)
}

func (r *Rig) expectNone(headline string, unwanted func(Message) bool) error {
	if err := r.quiesce(); err != nil {
		return err
	}
	if found := slices.DeleteFunc(slices.Clone(r.unclaimed), func(m Message) bool { return !unwanted(m) }); len(found) > 0 {
		return errorWithDetails(headline, found)
	}
	return nil
}

// comparison collects the places where a parsed payload is not as expected.
type comparison struct {
	tolerance   float64
	differences []string
}

func (c *comparison) notef(path, format string, args ...any) {
	if path = strings.TrimPrefix(path, "."); path != "" {
		path += ": "
	}
	c.differences = append(c.differences, path+fmt.Sprintf(format, args...))
}

// compare looks only at the members that want has.
func (c *comparison) compare(path string, got, want any) {
	switch want := want.(type) {
	case map[string]any:
		if got, ok := got.(map[string]any); ok {
			c.compareMembers(path, got, want)
			return
		}
	case []any:
		if got, ok := got.([]any); ok {
			c.compareItems(path, got, want)
			return
		}
	case json.Number:
		if got, ok := got.(json.Number); ok {
			c.compareNumbers(path, got, want)
			return
		}
	case string:
		if got, ok := got.(string); ok && (got == want || sameInstant(got, want)) {
			return
		}
	default:
		if got == want {
			return
		}
	}
	c.notef(path, "got %s, want %s", excerpt(jsonText(got)), excerpt(jsonText(want)))
}

func (c *comparison) compareMembers(path string, got, want map[string]any) {
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if member, ok := lookUp(got, name); ok {
			c.compare(path+"."+name, member, want[name])
		} else if closest, ok := suggest.Closest(name, slices.Sorted(maps.Keys(got))); ok {
			c.notef(path+"."+name, "there is no such field; did you mean %s?", closest)
		} else {
			c.notef(path+"."+name, "there is no such field")
		}
	}
}

func (c *comparison) compareItems(path string, got, want []any) {
	if len(got) != len(want) {
		c.notef(path, "got a list of %d, want one of %d", len(got), len(want))
	}
	for i := range min(len(got), len(want)) {
		c.compare(fmt.Sprintf("%s[%d]", path, i), got[i], want[i])
	}
}

func (c *comparison) compareNumbers(path string, got, want json.Number) {
	a, _ := got.Float64()
	b, _ := want.Float64()
	gap := math.Abs(a - b)
	// Integers beyond 2^53 can differ although their floats do not.
	x, gotIsWhole := new(big.Int).SetString(got.String(), 10)
	y, wantIsWhole := new(big.Int).SetString(want.String(), 10)
	whole := gotIsWhole && wantIsWhole
	if whole {
		gap, _ = x.Sub(x, y).Abs(x).Float64()
	}
	switch {
	case gap <= c.tolerance:
	case c.tolerance > 0:
		c.notef(path, "got %s, want %s ± %v", got, want, c.tolerance)
	case !whole && gap < 1e-3*math.Abs(b):
		c.notef(path, "got %s, want %s; a tolerance of %v would allow it", got, want, math.Pow10(int(math.Floor(math.Log10(gap)))+1))
	default:
		c.notef(path, "got %s, want %s", got, want)
	}
}

func sameInstant(a, b string) bool {
	x, errA := time.Parse(time.RFC3339Nano, a)
	y, errB := time.Parse(time.RFC3339Nano, b)
	return errA == nil && errB == nil && x.Equal(y)
}

// jsonText writes a string, or what parseJSON has returned.
func jsonText(tree any) string {
	text, _ := json.Marshal(tree) // neither can fail
	return string(text)
}
