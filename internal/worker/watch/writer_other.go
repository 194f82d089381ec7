//go:build !linux

package watch

// openForWriting cannot tell here, so only the quiet period keeps a half-written file from being read.
func openForWriting(string) bool { return false }
