package ringkernel_test

import (
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed device_kernel_test.go
var copySource []byte

var registerCopies = sync.OnceValue(func() error {
	handler := ringkernel.Stateless((*Copy).OnSample)
	return errors.Join(
		ringkernel.Register("copy", "copy.go", copySource, handler, ringkernel.CUDA([]byte("// OnSample by hand\r\n"))),
		ringkernel.Register("bare_copy", "copy.go", copySource, handler),
	)
})

func TestADeviceHandlerIsCompiledInWithItsKernel(t *testing.T) {
	if err := registerCopies(); err != nil {
		t.Fatal(err)
	}
	const pipeline = "{name: p, topics: {in: {subject: in}}, kernels: {k: {use: %s, subscribes: in, publishes: {out: []}}}}"
	p, err := plan.Parse("p.yaml", fmt.Appendf(nil, pipeline, "copy"), plan.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if got := p.Stages[0].Graph.Kernels[0].CUDASource; got != "// OnSample by hand\n" {
		t.Errorf("the handler is %q", got)
	}
	_, err = plan.Parse("p.yaml", fmt.Appendf(nil, pipeline, "bare_copy"), plan.Options{})
	if want := "without its device handler copy.cu; pass ringkernel.CUDA"; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}
