package catalog

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// forget takes a test's kernel out of the registry when the test ends.
func forget(t *testing.T, name string) {
	t.Cleanup(func() { delete(registry.kernels, name) })
}

func TestEveryStockKernelLoads(t *testing.T) {
	names := Names()
	if !slices.Contains(names, "ewma") || !slices.IsSorted(names) {
		t.Fatalf("Names() = %v", names)
	}
	for _, name := range names {
		k, err := Lookup(name)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if k.Name != name || !IsTemplate(k) && len(k.Compiled.Handlers) != len(k.Inputs) {
			t.Errorf("%s is %+v", name, k)
		}
	}
}

func TestAKernelIsLoadedOnceAndOnlyWhenUsed(t *testing.T) {
	forget(t, "lazy")
	loads := 0
	err := Register("lazy", func() (*lang.Kernel, error) {
		loads++
		return &lang.Kernel{}, nil
	})
	if err != nil || !slices.Contains(Names(), "lazy") || loads != 0 {
		t.Fatalf("after Register: error %v, %d loads, names %v", err, loads, Names())
	}
	first, _ := Lookup("lazy")
	second, _ := Lookup("lazy")
	if first == nil || first != second || loads != 1 {
		t.Errorf("two lookups gave %p and %p in %d loads", first, second, loads)
	}
}

func TestUnknownName(t *testing.T) {
	if _, err := Lookup("ewmaa"); !errors.Is(err, ErrUnknown) || !strings.Contains(err.Error(), `"ewmaa"`) {
		t.Errorf("got %v", err)
	}
}

func TestRefusedNames(t *testing.T) {
	for name, want := range map[string]string{
		"ewma":        "already registered",
		"":            "cannot name",
		"./a.go:Name": "cannot name",
		"two words":   "cannot name",
	} {
		if err := Register(name, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Register(%q) = %v, want %q", name, err, want)
		}
	}
}

// Undoing these kernels' calls would copy kilobytes of state for each record.
func TestLargeStatesAreCheckedBeforeTheyAreWritten(t *testing.T) {
	for _, name := range []string{"window", "top", "trailing"} {
		if k, err := Lookup(name); err != nil || k.Failure.AfterEffects {
			t.Errorf("%s can fail after a write, or does not load: %v", name, err)
		}
	}
}

// Stored pipelines hold this digest.
func TestTheTumblingWindowKeepsItsCode(t *testing.T) {
	k, err := TumblingWindow()
	if err != nil {
		t.Fatal(err)
	}
	if got := k.Digest(); got != "Window e4aa8f778fb12917" {
		t.Errorf("its digest is %s", got)
	}
}

func TestAUsersKernelReplacesANewerStockKernel(t *testing.T) {
	stock := registry.kernels["search"]
	t.Cleanup(func() { registry.kernels["search"] = stock })
	own := &lang.Kernel{}
	load := func() (*lang.Kernel, error) { return own, nil }
	if err := Register("search", load); err != nil {
		t.Fatal(err)
	}
	if got, _ := Lookup("search"); got != own || IsStock("search") {
		t.Error("the name still selects the stock kernel")
	}
	if Register("search", load) == nil {
		t.Error("a user's kernel was replaced")
	}
}
