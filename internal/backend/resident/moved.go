// Package resident has been split into native, cuda, child and devicert.
package resident

import (
	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/native"
)

type (
	// Native is native.Backend.
	Native = native.Backend
	// CUDA is cuda.Backend.
	CUDA = cuda.Backend
	// GPU is cuda.GPU.
	GPU = cuda.GPU
	// Job is executor.Stage.
	Job = executor.Stage
	// Site is executor.Session.
	Site = executor.Session
)

// FindCompiler is native.FindCompiler.
func FindCompiler() ([]string, error) { return native.FindCompiler() }

// InStage is executor.InStage.
func InStage(name string, err error) error { return executor.InStage(name, err) }
