package plan_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel"
)

func init() {
	source, err := os.ReadFile("advice_kernel_test.go")
	if err == nil {
		err = errors.Join(
			ringkernel.Register("without_handler", "advice.go", source, ringkernel.Stateless((*HandWritten).OnValue)),
			ringkernel.Register("with_handler", "advice.go", source, ringkernel.Stateless((*HandWritten).OnValue), ringkernel.CUDA([]byte("__device__ void OnValue();"))),
		)
	}
	if err != nil {
		panic(err)
	}
}

// withTables returns the test kernels, with a table that is small and one that takes 12 MB.
func withTables() fs.FS {
	kernels, _ := os.ReadFile("testdata/kernels.go") // lint says so if it is missing
	return fstest.MapFS{
		"testdata/kernels.go": {Data: kernels},
		"testdata/small.csv":  {Data: []byte("1,2,3\n")},
		"testdata/large.csv":  {Data: []byte(strings.Repeat("1,2,3\n", 1_000_000))},
	}
}

// generatedCase is advice for a file that does not suit testdata/messages, since it is large, is not text or needs options.
type generatedCase struct {
	advice   string
	bad      string
	followed []string
	opts     plan.Options
}

// repeated joins count copies of a text, with each # replaced by the copy's number.
func repeated(count int, text string) string {
	var all strings.Builder
	for i := range count {
		all.WriteString(strings.ReplaceAll(text, "#", fmt.Sprint(i)))
	}
	return all.String()
}

func generatedCases() []generatedCase {
	const (
		head   = "name: p\ntopics:\n  in: {subject: in}\n  out: {subject: out}\n"
		kernel = "  k#: {use: ewma, subscribes: in, publishes: out, max_keys: 1}\n"
		plain  = head + "kernels:\n" + kernel
	)
	one := repeated(1, plain)
	kernels := func(count int, text string) string { return head + "kernels:\n" + repeated(count, text) }
	inputs := func(topics, readers int) string {
		return head + repeated(topics, "  t#: {subject: t#}\n") + "kernels:\n" +
			repeated(readers, strings.Replace(kernel, "subscribes: in", "subscribes: [in"+repeated(topics, ", t#")+"]", 1))
	}
	with := func(settings string) string { return strings.Replace(one, "use: ewma", settings, 1) }
	search := func(table string) string {
		return strings.Replace(with("use: ./kernels.go:Search, tables: {vectors: "+table+"}"), ", max_keys: 1", "", 1)
	}
	tuned := func(weights string) string {
		return "name: p\ntopics: {in: {subject: in}}\nkernels:\n  k:\n    use: ./kernels.go:Tuned\n    subscribes: in\n    params:\n      gain: 1\n      bands: [{low: 1}, {low: 2}]\n      weights:" + weights
	}
	aliases := " [&a [" + repeated(600, "1, ") + "1]" + repeated(600, ", *a") + "]"
	return []generatedCase{
		{advice: "kernels; split this one in two", bad: kernels(257, kernel), followed: []string{kernels(129, kernel)}},
		{advice: "topics; split this one in two", bad: inputs(1023, 1), followed: []string{inputs(512, 1)}},
		{advice: "what feeds it; split this one in two", bad: inputs(64, 64), followed: []string{inputs(64, 32)}},
		{
			advice: "let some kernels share one", bad: kernels(65, strings.Replace(kernel, "{", "{stage: s#, ", 1)),
			followed: []string{strings.Replace(kernels(65, strings.Replace(kernel, "{", "{stage: s#, ", 1)), "s64", "s0", 1)},
		},
		{advice: "the most for one; put large data in a table", bad: tuned(" [" + repeated(200_000, "#, ") + "0]"), followed: []string{search("narrow.csv")}},
		{advice: "write long lists in brackets, or put them in a table", bad: tuned(repeated(10_001, "\n      - 1")), followed: []string{tuned(" [1, 1]"), search("narrow.csv")}},
		{advice: "values; put large data in a table", bad: tuned(aliases), followed: []string{search("narrow.csv")}},
		{advice: "write fewer levels", bad: tuned(" " + strings.Repeat("[", 40) + "1" + strings.Repeat("]", 40)), followed: []string{tuned(" [1]")}},
		{advice: "save it as UTF-8 text", bad: strings.Join(strings.Split(one, ""), "\x00"), followed: []string{one}},
		{advice: "save the file as UTF-8", bad: strings.Replace(one, "subject: in", "subject: caf\xe9", 1), followed: []string{strings.Replace(one, "subject: in", "subject: café", 1)}},
		{advice: "write plain spaces", bad: strings.Replace(one, "  in:", "\u00a0\u00a0in:", 1), followed: []string{one}},
		{
			advice: "so use smaller tables or models", opts: plan.Options{FS: withTables(), MemoryBudget: 8 << 20},
			bad: search("large.csv"), followed: []string{search("small.csv")},
		},
		{
			advice: "pass ringkernel.CUDA(source) to Register, or name the file here with cuda: FILE", bad: strings.Replace(with("use: without_handler"), ", max_keys: 1", "", 1),
			followed: []string{
				strings.Replace(with("use: with_handler"), ", max_keys: 1", "", 1),
				strings.Replace(with("use: without_handler"), "max_keys: 1", "cuda: tuned/handler.cu", 1),
			},
		},
	}
}

func TestFollowingAdviceGivesAGeneratedFileThatPasses(t *testing.T) {
	for _, c := range generatedCases() {
		if messages, _ := messagesOf(c.bad, c.opts); len(messages) != 1 || !strings.HasSuffix(messages[0].Message, c.advice) {
			t.Errorf("lint says %.300v, want the advice %q", messages, c.advice)
		}
		for _, src := range c.followed {
			if messages, passed := messagesOf(src, c.opts); !passed || len(messages) > 0 {
				t.Errorf("after following %q, lint says %.300v", c.advice, messages)
			}
		}
	}
}
