package conformance

import (
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// Patience is eventually.Timeout.
const Patience = eventually.Timeout
