package deadletter

import (
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/header"
)

// HeaderHandledBy lists the kernels in which the record may have had a lasting effect, so that it is not sent through them again.
// A letter lacks it if its record reached no kernel, if it has no room, or if an earlier release made it.
const HeaderHandledBy = "Ring-Handled-By"

const (
	noKernel        = "(none)" // which cannot be a kernel's name
	kernelSeparator = ", "
)

// AddHandledBy sets HeaderHandledBy on a dead letter, if that still fits in limit bytes.
func AddHandledBy(h nats.Header, payload []byte, kernels []string, limit int) {
	if len(kernels) == 0 {
		kernels = []string{noKernel}
	}
	h[HeaderHandledBy] = []string{strings.Join(kernels, kernelSeparator)}
	if header.MessageBytes(&nats.Msg{Header: h, Data: payload}) > limit {
		delete(h, HeaderHandledBy)
	}
}

// ReadHandledBy returns the kernels of HeaderHandledBy, and whether the letter has it.
func ReadHandledBy(h nats.Header) (kernels []string, stated bool) {
	list := h.Get(HeaderHandledBy)
	if list == "" || list == noKernel {
		return nil, list != ""
	}
	return strings.Split(list, kernelSeparator), true
}
