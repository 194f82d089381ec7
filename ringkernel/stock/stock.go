// Package stock holds the kernels that every worker has built in.
//
// Each is one file in the kernel language that needs nothing from the others,
// so it can be copied as the start of a new kernel. A pipeline selects one by
// its file's name, as in "use: gaussian". The exception is hopping.go, which is
// what "use: window" runs when it has a size. The stock kernels search and
// nearest are not here, since they are compiled as models are.
package stock

import "embed"

// Sources holds each kernel's file, which the native and cuda backends translate.
//
//go:embed candle.go ewma.go gaussian.go hopping.go option.go rekey.go session.go spectrum.go threshold.go top.go trailing.go window.go
var Sources embed.FS
