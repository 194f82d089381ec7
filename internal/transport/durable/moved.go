package durable

import (
	"context"

	"github.com/ringbus/ringbus/internal/partition"
)

// Close does nothing: an Admin needs no closing.
func (*Admin) Close() {}

// Run is now [Journal.RunWith], which takes this name once no caller needs this type.
func (j *Journal) Run(ctx context.Context, r *partition.Runner) error { return j.RunWith(ctx, r) }
