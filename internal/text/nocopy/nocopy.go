// Package nocopy converts bytes to a string without copying, for code that must not allocate for each record.
package nocopy

import "unsafe"

// String returns b as a string, which must be out of use before b changes.
func String(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
