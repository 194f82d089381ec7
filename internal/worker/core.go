package worker

// coreState is what the partitions of a core pipeline share.
type coreState struct{}
