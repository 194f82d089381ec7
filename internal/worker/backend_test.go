package worker

import (
	"errors"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

func definition(name string, threads int, k *lang.Kernel) *lang.Kernel {
	k.Name, k.Threads = name, threads
	return k
}

func TestChoose(t *testing.T) {
	var (
		light = executor.Kernel{Name: "mean", Def: definition("Mean", 1, &lang.Kernel{Compiled: &lang.Compiled{}})}
		team  = executor.Kernel{Name: "price", Def: definition("Price", 128, &lang.Kernel{Compiled: &lang.Compiled{}})}
		own   = executor.Kernel{Name: "mine", Def: definition("Rising", 1, &lang.Kernel{File: &lang.File{Path: "rising.go"}})}
		model = executor.Kernel{Name: "score", Def: lang.ModelKernel(lang.Signature{Name: "fraud.json"}, "fraud.json", "", &program.Program{})}

		noGPU    = func() (string, error) { return "", errors.New("no driver") }
		bare     = machine{noGPU, func() error { return errors.New("no c++") }}
		compiler = machine{noGPU, func() error { return nil }}
		gpu      = machine{gpu: func() (string, error) { return "a card", nil }}
		unasked  = machine{} // any check would panic
	)
	only := func(k executor.Kernel, backends ...string) executor.Kernel {
		k.Options.Backends = backends
		return k
	}
	for _, c := range []struct {
		asked  Backend
		kernel executor.Kernel
		on     machine
		want   Backend // empty for an error
		says   []string
	}{
		{Auto, light, gpu, CUDA, []string{"a card"}},
		{Auto, own, gpu, CUDA, []string{"a card"}},
		{Auto, light, compiler, Go, []string{"compiled in", "no driver"}},
		{Auto, team, compiler, Native, []string{"price has a team", "no driver"}},
		{Auto, own, compiler, Native, []string{"mine (rising.go:Rising)", "no driver"}},
		{Auto, model, compiler, Native, []string{"score runs fraud.json"}},
		{Auto, model, bare, Go, []string{"score would be faster on native", "no c++"}},
		{Auto, light, bare, Go, []string{"compiled in"}},
		{Auto, team, bare, Go, []string{"price", "no c++"}},
		{Auto, own, bare, "", []string{"mine (rising.go:Rising)", "no c++", "no driver"}},
		{Go, team, unasked, Go, nil},
		{Go, own, unasked, "", []string{"mine (rising.go:Rising)", "--backend native"}},
		{Native, light, unasked, Native, nil},
		{CUDA, light, unasked, CUDA, nil},
		{Auto, only(team, "go"), unasked, Go, []string{"price leave out native", "price leave out cuda"}},
		{Auto, only(light, "cuda", "native"), compiler, Native, []string{"mean leave out go"}},
		{Auto, only(light, "cuda", "native"), bare, "", []string{"mean leave out go", "no c++", "no driver"}},
		{Auto, only(light, "cuda"), compiler, "", []string{"leave out go", "leave out native", "no driver"}},
		{Auto, only(own, "go", "cuda"), compiler, "", []string{"rising.go", "leave out native"}},
		{Native, only(light, "go"), unasked, "", []string{"mean leave out native"}},
	} {
		got, why, err := choose(c.asked, &executor.Graph{Kernels: []executor.Kernel{light, c.kernel}}, c.on)
		if err != nil {
			why = err.Error()
		}
		if got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s for %s: got %q (%s), want %q", c.asked, c.kernel.Name, got, why, c.want)
		}
		for _, words := range c.says {
			if !strings.Contains(why, words) {
				t.Errorf("%s for %s: %q does not say %q", c.asked, c.kernel.Name, why, words)
			}
		}
	}
}
