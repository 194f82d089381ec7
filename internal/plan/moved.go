package plan

import "github.com/ringbus/ringbus/internal/natsx/names"

// StreamName is replaced by [names.Stream].
func StreamName(pipeline string) string { return names.Stream(pipeline) }
